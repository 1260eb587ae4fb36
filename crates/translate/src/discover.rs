//! Finds the instructions.
//!
//! What can be reached from a known start is *sure*. The rest is *guessed*, from addresses that the
//! file mentions and by a linear sweep. A guess may not overlap a sure instruction, so data among
//! the code costs only space.

use crate::hints::Hints;
use crate::read::Program;
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};

const LOCK: u8 = 0xf0;

pub struct Listing {
    /// In address order. Neighbours may overlap.
    pub instructions: Vec<Instruction>,
    text_start: u64,
    /// For each byte of text, the index of the instruction that starts there.
    indexes: Vec<u32>,
    bytes: Vec<Byte>,
}

impl Listing {
    pub fn find(&self, address: u64) -> Option<usize> {
        let index = *self.indexes.get(address.wrapping_sub(self.text_start) as usize)?;
        (index != u32::MAX).then_some(index as usize)
    }

    /// Where a direct jump or call leads.
    pub fn target(&self, instruction: &Instruction) -> Option<usize> {
        self.find(direct_target(instruction)?)
    }

    /// The instruction that runs next when this one does not branch, or when its callee returns.
    pub fn next(&self, instruction: &Instruction) -> Option<usize> {
        let last = self.bytes[(instruction.next_ip() - 1 - self.text_start) as usize];
        let goes_on = continues(instruction) && !never_returns(instruction, last);
        self.find(goes_on.then(|| instruction.next_ip())?)
    }

    pub fn is_sure(&self, instruction: &Instruction) -> bool {
        self.bytes[(instruction.ip() - self.text_start) as usize].starts_sure
    }
}

pub fn direct_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

pub fn is_call(instruction: &Instruction) -> bool {
    instruction.is_call_near() || instruction.is_call_near_indirect()
}

pub fn continues(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
        && !matches!(instruction.code(), Code::Hlt | Code::Int3)
}

/// An address that the instruction puts in a register or in memory.
pub fn address_taken(program: &Program, instruction: &Instruction) -> Option<u64> {
    match instruction.code() {
        Code::Lea_r64_m if instruction.is_ip_rel_memory_operand() => {
            Some(instruction.memory_displacement64())
        }
        Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64 if program.is_fixed => {
            Some(instruction.immediate(1))
        }
        _ => None,
    }
}

/// A jump through a pointer at a fixed place, such as a GOT slot.
pub fn is_stub(instruction: &Instruction) -> bool {
    instruction.code() == Code::Jmp_rm64 && instruction.is_ip_rel_memory_operand()
}

#[derive(Clone, Copy, Default)]
struct Byte {
    /// The length of the instruction that starts here, or zero.
    length: u8,
    starts_sure: bool,
    inside_sure: bool,
    ends_frame: bool,
}

fn never_returns(instruction: &Instruction, last: Byte) -> bool {
    is_call(instruction) && last.ends_frame
}

struct Search<'a> {
    program: &'a Program<'a>,
    hints: &'a Hints,
    bytes: Vec<Byte>,
    guesses: Vec<u64>,
}

pub fn discover(program: &Program, hints: &Hints) -> Listing {
    let guesses = hints.pointers.iter().map(|pointer| pointer.target).collect();
    let mut search =
        Search { program, hints, bytes: vec![Byte::default(); program.text.len()], guesses };
    for frame in &hints.frames {
        search.bytes[(frame.end - 1 - program.text.start) as usize].ends_frame = true;
    }
    let mut sure = hints.starts.clone();
    while let Some(address) = sure.pop() {
        search.visit_sure(address, &mut sure);
    }
    search.sweep();
    while let Some(address) = search.guesses.pop() {
        search.visit_guess(address);
    }

    let text_start = u64::from(program.text.start);
    let mut instructions = Vec::new();
    let mut indexes = vec![u32::MAX; search.bytes.len()];
    for (offset, _) in search.bytes.iter().enumerate().filter(|(_, byte)| byte.length > 0) {
        indexes[offset] = instructions.len() as u32;
        instructions.push(fold_stub(program, decode(program, text_start + offset as u64)));
    }
    Listing { instructions, text_start, indexes, bytes: search.bytes }
}

fn decode(program: &Program, address: u64) -> Instruction {
    let mut instruction =
        Decoder::with_ip(64, program.code_at(address), address, DecoderOptions::NONE).decode();
    if instruction.is_invalid() {
        instruction.set_len(1);
        instruction.set_ip(address);
    }
    instruction
}

/// Turns `call f@plt` into `call [f@got]`, and `jmp` likewise.
fn fold_stub(program: &Program, instruction: Instruction) -> Instruction {
    let code = match instruction.code() {
        Code::Call_rel32_64 => Code::Call_rm64,
        Code::Jmp_rel32_64 => Code::Jmp_rm64,
        _ => return instruction,
    };
    let mut stub = decode(program, instruction.near_branch64());
    if stub.mnemonic() == Mnemonic::Endbr64 {
        stub = decode(program, stub.next_ip());
    }
    if !is_stub(&stub) {
        return instruction;
    }
    stub.set_code(code);
    stub.set_len(instruction.len());
    stub.set_next_ip(instruction.next_ip());
    stub
}

impl Search<'_> {
    fn offset(&self, address: u64) -> Option<usize> {
        let is_code = !self.program.code_at(address).is_empty();
        is_code.then(|| (address - u64::from(self.program.text.start)) as usize)
    }

    fn visit_sure(&mut self, address: u64, pending: &mut Vec<u64>) {
        let Some(at) = self.offset(address).filter(|at| self.bytes[*at].length == 0) else {
            return;
        };
        let instruction = decode(self.program, address);
        self.bytes[at].length = instruction.len() as u8;
        self.bytes[at].starts_sure = true;
        for byte in &mut self.bytes[at + 1..at + instruction.len()] {
            byte.inside_sure = true;
        }
        self.guesses.extend(address_taken(self.program, &instruction));
        pending.extend(direct_target(&instruction));
        if continues(&instruction) {
            // Anything may follow a call that never returns.
            let is_last = never_returns(&instruction, self.bytes[at + instruction.len() - 1]);
            if is_last { &mut self.guesses } else { pending }.push(instruction.next_ip());
        }
    }

    /// Returns the length of the instruction at `address`, if one can start there.
    fn visit_guess(&mut self, address: u64) -> Option<u8> {
        let at = self.offset(address)?;
        if self.bytes[at].length > 0 {
            return Some(self.bytes[at].length);
        }
        // glibc jumps over a `lock` prefix when there is one thread.
        let is_lock = |address| self.program.code_at(address).first() == Some(&LOCK);
        if !self.hints.may_be_code(address) || self.bytes[at].inside_sure && !is_lock(address - 1) {
            return None;
        }
        let instruction = decode(self.program, address);
        let rest = &self.bytes[at + 1..at + instruction.len()];
        if rest.iter().skip(is_lock(address).into()).any(|byte| byte.starts_sure) {
            return None;
        }
        self.bytes[at].length = instruction.len() as u8;
        self.guesses.extend(address_taken(self.program, &instruction));
        self.guesses.extend(direct_target(&instruction));
        self.guesses.extend(continues(&instruction).then(|| instruction.next_ip()));
        Some(self.bytes[at].length)
    }

    fn sweep(&mut self) {
        for extent in &self.hints.extents {
            let mut address = u64::from(extent.start);
            while address < u64::from(extent.end) {
                // An odd run of zeros between functions would put the sweep out of step.
                let is_padding = self.program.code_at(address).first() == Some(&0)
                    && self.hints.frame_at(address).is_none();
                // The last zero may still begin a case of a switch, as `add cl, ch` does.
                if is_padding && self.program.code_at(address + 1).first() != Some(&0) {
                    self.guesses.push(address);
                }
                let length = if is_padding { None } else { self.visit_guess(address) };
                address += u64::from(length.unwrap_or(1));
            }
        }
    }
}
