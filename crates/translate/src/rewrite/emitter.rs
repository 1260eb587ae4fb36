//! Encodes the sequence for one stock instruction, lends it registers, and keeps `rsp` probed.

use super::memory::{has_memory, on_stack};
use crate::layout::{Draft, Position};
use crate::liveness::Live;
use crate::registers::{Set, low};
use bulkhead_abi::layout::{RED_ZONE, SPILL_AREA};
use iced_x86::Register::{self, *};
use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Mnemonic, OpKind};
use std::mem::take;

/// The registers that unusual conventions are least likely to use come first.
const SCRATCH: [Register; 15] =
    [R11, R10, R9, R8, RCX, RSI, RDI, RDX, RAX, RBX, RBP, R12, R13, R14, R15];

/// The first spill's distance below `rsp`. A probe writes the word above it.
const FIRST_SPILL: i32 = RED_ZONE as i32 + 24;
const MAX_SPILLS: usize = (SPILL_AREA as usize - 32) / 8;

pub struct Emitter {
    pub draft: Draft,
    /// Whether the file always loads at its own addresses.
    pub is_fixed: bool,
    pub pads_branches: bool,
    pub live: Live,
    encoder: Encoder,
    /// Where the current sequence began.
    start: Position,
    /// Registers that cannot be lent.
    reserved: Set,
    spilled: Vec<Register>,
    /// How far `rsp` has moved down since the sequence began.
    depth: i32,
    needs_probe: bool,
    needed_probe_at_start: bool,
    has_failed: bool,
}

impl Emitter {
    pub fn new(is_fixed: bool, pads_branches: bool, instructions: usize) -> Self {
        Self {
            draft: Draft { labels: vec![Position::default(); instructions], ..Draft::default() },
            start: Position::default(),
            is_fixed,
            pads_branches,
            live: Live::throughout(Set::ALL),
            encoder: Encoder::new(64),
            reserved: Set::EMPTY,
            spilled: Vec::new(),
            depth: 0,
            needs_probe: false,
            needed_probe_at_start: false,
            has_failed: false,
        }
    }

    pub fn begin(&mut self, at: usize, stock: &Instruction, live: Live) {
        self.draft.place(at);
        self.start = self.draft.end();
        self.live = live;
        self.reserved = live.touched;
        if (0..stock.op_count()).any(|at| matches!(stock.op_register(at), AH | CH | DH | BH)) {
            self.reserved |= Set::EXTENDED;
        }
        self.depth = 0;
        self.needed_probe_at_start = self.needs_probe;
    }

    /// Ends a sequence. If any part of it failed, a trap takes its place and the result is false.
    pub fn finish(&mut self) -> bool {
        self.restore();
        if !take(&mut self.has_failed) {
            return true;
        }
        let draft = &mut self.draft;
        let Position { bytes, gaps } = self.start;
        draft.bytes.truncate(bytes as usize);
        draft.gaps.truncate(gaps as usize);
        while draft.relative.pop_if(|(position, _)| position.bytes >= bytes).is_some() {}
        self.needs_probe = self.needed_probe_at_start;
        self.trap();
        false
    }

    pub fn give_up(&mut self) {
        self.has_failed = true;
    }

    pub fn trap(&mut self) {
        self.probe();
        emit!(self, Code::Ud2);
    }

    pub fn push_built(&mut self, built: Result<Instruction, IcedError>) {
        match built {
            Ok(instruction) => self.push(&instruction),
            Err(_) => self.give_up(),
        }
    }

    /// A `rip`- or `eip`-relative operand holds the stock address that it names.
    pub fn push(&mut self, instruction: &Instruction) {
        let start = self.draft.end();
        self.encoder.set_buffer(take(&mut self.draft.bytes));
        let encoded = self.encoder.encode(instruction, 0);
        self.draft.bytes = self.encoder.take_buffer();
        if encoded.is_err() {
            return self.give_up();
        }
        if instruction.is_ip_rel_memory_operand() {
            let field = self.encoder.get_constant_offsets().displacement_offset();
            self.draft.relative.push((start, field as u8));
        }
        self.depth -= instruction.stack_pointer_increment();
        self.needs_probe &= !is_probe(instruction);
    }

    /// Emits a short forward branch over whatever `body` emits, which holds no direct jump.
    pub fn skip(&mut self, opcode: u8, body: impl FnOnce(&mut Self)) {
        self.probe();
        self.draft.bytes.extend([opcode, 0]);
        let start = self.draft.bytes.len();
        body(self);
        match i8::try_from(self.draft.bytes.len() - start) {
            Ok(distance) => self.draft.bytes[start - 1] = distance as u8,
            Err(_) => self.give_up(),
        }
    }

    /// Emits `body`, then a short branch back to its start.
    pub fn repeat(&mut self, opcode: u8, body: impl FnOnce(&mut Self)) {
        self.probe();
        let start = self.draft.bytes.len();
        body(self);
        let distance = start.wrapping_sub(self.draft.bytes.len() + 2);
        self.draft.bytes.extend([opcode, distance as u8]);
    }

    /// Emits an instruction that moves `rsp` by a small step. The probe waits until it is due,
    /// because stock code usually brings its own.
    pub fn step(&mut self, instruction: &Instruction) {
        self.probe();
        self.push(instruction);
        self.needs_probe = true;
    }

    /// Moves `rsp` down, or up if `size` is negative, and leaves the flags.
    pub fn grow_stack(&mut self, size: i32) {
        match Instruction::with2(Code::Lea_r64_m, RSP, on_stack(-size)) {
            Ok(instruction) => self.step(&instruction),
            Err(_) => self.give_up(),
        }
        self.depth += size;
    }

    /// Emits a probe if a step is waiting for one.
    pub fn probe(&mut self) {
        if !self.needs_probe {
            return;
        }
        if (self.live.before | self.live.after).meets(Set::FLAGS) {
            emit!(self, Code::Mov_rm32_r32, on_stack(-(RED_ZONE as i32) - 4), EAX);
        } else {
            // The word at `rsp` itself is unmapped when the stack is empty.
            emit!(self, Code::Test_rm32_r32, on_stack(-4), EAX);
        }
    }

    pub fn keep_flags(&mut self) {
        self.live.after |= Set::FLAGS;
    }

    /// A register that holds nothing in `live`, if there is one.
    pub fn dead(&self, live: Set) -> Option<Register> {
        SCRATCH.into_iter().find(|register| !live.has(*register))
    }

    /// A register with short encodings that not even an unseen caller can need, if there is one.
    pub fn short(&self) -> Option<Register> {
        [RCX, RSI, RDI, RDX, RAX].into_iter().find(|register| !self.live.at_risk.has(*register))
    }

    /// Lends a register that the stock instruction does not touch, until [`Self::restore`].
    pub fn borrow(&mut self) -> Register {
        let free = self.dead(self.reserved | self.live.before);
        let register = free.or_else(|| self.dead(self.reserved)).unwrap_or_else(|| {
            self.give_up();
            R11
        });
        self.reserve(register);
        if free.is_none() {
            self.spill(register);
        }
        register
    }

    /// Keeps [`Self::borrow`] from lending a register.
    pub fn reserve(&mut self, register: Register) {
        self.reserved |= Set::holding(register);
    }

    /// Saves a register until [`Self::restore`].
    pub fn spill(&mut self, register: Register) {
        if self.spilled.len() == MAX_SPILLS {
            return self.give_up();
        }
        emit!(self, Code::Mov_rm64_r64, self.next_spill(), register);
        self.spilled.push(register);
    }

    pub fn has_spilled(&self) -> bool {
        !self.spilled.is_empty()
    }

    pub fn restore(&mut self) {
        while let Some(register) = self.spilled.pop() {
            emit!(self, Code::Mov_r64_rm64, register, self.next_spill());
        }
    }

    fn next_spill(&self) -> MemoryOperand {
        on_stack(self.depth - FIRST_SPILL - 8 * self.spilled.len() as i32)
    }

    /// Emits `body` and keeps the flags around it, if `flags` holds any. Then `rax` is spilled, and
    /// `body` must leave it alone.
    pub fn preserving(&mut self, flags: Set, body: impl FnOnce(&mut Self)) {
        if !flags.meets(Set::FLAGS) {
            return body(self);
        }
        self.spill(RAX);
        emit!(self, Code::Lahf);
        emit!(self, Code::Seto_rm8, AL);
        body(self);
        emit!(self, Code::Add_AL_imm8, AL, 0x7f);
        emit!(self, Code::Sahf);
    }

    /// Clears a register's upper half.
    pub fn narrow(&mut self, register: Register) {
        emit!(self, Code::Mov_r32_rm32, low(register), low(register));
    }
}

fn is_probe(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Push | Mnemonic::Pop => instruction.op0_kind() != OpKind::Memory,
        Mnemonic::Mov | Mnemonic::Cmp | Mnemonic::Test => {
            has_memory(instruction) && instruction.memory_base() == RSP
        }
        _ => false,
    }
}
