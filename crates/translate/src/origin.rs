//! Traces how each indirect jump came by its target.

use crate::discover::{Listing, address_taken, is_call, is_stub};
use crate::graph::Graph;
use crate::read::Program;
use crate::registers::{Effects, sized};
use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

/// How many instructions to search for those that set a register. A table's address is often
/// loaded once, ahead of a large loop. A search that goes further still draws on a shared reserve.
const NEAR: usize = 32;
const FAR: usize = 2048;
/// A larger bound says nothing of a table's length.
const MAX_LENGTH: u64 = 1 << 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// A stored pointer: to a function, or to a label whose address is taken.
    Loaded,
    /// The same, from an array at this address.
    Array(u64),
    /// A table of offsets from its own start.
    Table(Table),
    Computed,
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Table {
    /// Each is given if it is certain.
    pub start: Option<u64>,
    pub length: Option<u64>,
    /// The instructions that read the offset and add the start, in one straight run with the jump.
    pub load: usize,
    pub sum: usize,
}

struct Tracer<'a> {
    program: &'a Program<'a>,
    instructions: &'a [Instruction],
    /// By fall-through and by direct jumps.
    predecessors: Graph,
    factory: InstructionInfoFactory,
    /// For each instruction, the last jump whose search passed it.
    visited: Vec<u32>,
    reserve: usize,
}

/// Pairs the index of each indirect jump, stubs aside, with its origin.
pub fn trace(program: &Program, listing: &Listing) -> Vec<(usize, Origin)> {
    let instructions = &listing.instructions[..];
    let mut edges = Vec::new();
    for (at, instruction) in instructions.iter().enumerate() {
        let target = listing.target(instruction).filter(|_| !instruction.is_call_near());
        let successors = listing.next(instruction).into_iter().chain(target);
        edges.extend(successors.map(|to| (to as u32, at as u32)));
    }
    let mut tracer = Tracer {
        program,
        instructions,
        predecessors: Graph::new(instructions.len(), edges.iter().copied()),
        factory: InstructionInfoFactory::new(),
        visited: vec![u32::MAX; instructions.len()],
        reserve: 2 * instructions.len(),
    };
    (0..instructions.len())
        .filter(|at| instructions[*at].code() == Code::Jmp_rm64 && !is_stub(&instructions[*at]))
        .map(|at| (at, tracer.origin(at)))
        .collect()
}

/// Where a table's index is kept.
#[derive(Clone, Copy)]
enum Index<'a> {
    Register(Register),
    /// The operand of this instruction.
    Memory(&'a Instruction),
}

impl Index<'_> {
    fn is_first_operand(self, of: &Instruction) -> bool {
        let place = |it: &Instruction| {
            let (base, index) = (it.memory_base(), (it.memory_index(), it.memory_index_scale()));
            (it.memory_segment(), base, index, it.memory_displacement64(), it.memory_size().size())
        };
        match self {
            Self::Register(register) => {
                is_low_part(of.op0_register())
                    && of.op0_register().full_register() == register.full_register()
            }
            Self::Memory(read) => of.op0_kind() == OpKind::Memory && place(of) == place(read),
        }
    }
}

fn is_low_part(register: Register) -> bool {
    register.is_gpr() && register == sized(register, register.size())
}

impl<'a> Tracer<'a> {
    fn origin(&mut self, jump: usize) -> Origin {
        let instructions = self.instructions;
        if instructions[jump].op0_kind() == OpKind::Memory {
            return self.loaded(jump, jump);
        }
        let Some(at) = self.setter(jump, instructions[jump].op0_register()) else {
            return Origin::Unknown;
        };
        let setter = &instructions[at];
        let (a, b) = match setter.mnemonic() {
            Mnemonic::Mov if setter.op1_kind() == OpKind::Memory => return self.loaded(jump, at),
            Mnemonic::Add if setter.op1_kind() == OpKind::Register => {
                (setter.op0_register(), setter.op1_register())
            }
            Mnemonic::Lea if setter.is_ip_rel_memory_operand() => return Origin::Loaded,
            Mnemonic::Lea
                if setter.memory_displacement64() == 0 && setter.memory_index_scale() == 1 =>
            {
                (setter.memory_base(), setter.memory_index())
            }
            Mnemonic::Add | Mnemonic::Sub | Mnemonic::Lea => return Origin::Computed,
            _ => return Origin::Unknown,
        };
        for (offset, base) in [(a, b), (b, a)] {
            if let Some(load) = self.entry_load(at, offset, base) {
                let start = self.constant(jump, at, base);
                return Origin::Table(Table { start, length: self.length(load), load, sum: at });
            }
        }
        Origin::Computed
    }

    fn loaded(&mut self, jump: usize, load: usize) -> Origin {
        let source = &self.instructions[load];
        let displacement = source.memory_displacement64();
        match (source.memory_base(), source.memory_index_scale()) {
            (Register::None, 8) => Origin::Array(displacement),
            (base, 8) if displacement == 0 => {
                self.constant(jump, load, base).map_or(Origin::Loaded, Origin::Array)
            }
            // A value on the stack may be one that the function computed.
            (Register::RSP | Register::RBP, _) if source.memory_index() == Register::None => {
                Origin::Unknown
            }
            _ => Origin::Loaded,
        }
    }

    /// The `movsxd offset, [base + index*4]` to whose result `sum` adds `base`.
    fn entry_load(&mut self, sum: usize, offset: Register, base: Register) -> Option<usize> {
        self.setter(sum, offset).filter(|&at| {
            let load = &self.instructions[at];
            load.code() == Code::Movsxd_r64_rm32
                && (load.memory_base(), load.memory_index_scale()) == (base, 4)
                && load.memory_displacement64() == 0
                && (at..sum).all(|between| !self.changes(between, base))
        })
    }

    /// How many entries `load` can reach, if every path to it has just checked or masked its index.
    fn length(&mut self, load: usize) -> Option<u64> {
        let index = Index::Register(self.instructions[load].memory_index());
        let mut pending = vec![(load, index, false)];
        let mut last = 0;
        for _ in 0..2 * NEAR {
            let Some((next, index, is_checked)) = pending.pop() else { return Some(last + 1) };
            let count = self.predecessors.neighbours(next as u32).len();
            if !(1..NEAR).contains(&count) {
                return None;
            }
            for number in 0..count {
                let at = self.predecessors.neighbours(next as u32)[number] as usize;
                let it = &self.instructions[at];
                let bounds = match it.mnemonic() {
                    Mnemonic::Cmp => is_checked,
                    Mnemonic::And => it.op0_register().size() >= 4,
                    _ => false,
                };
                let keeps_low = if at + 1 == next { Mnemonic::Ja } else { Mnemonic::Jbe };
                if bounds && index.is_first_operand(it) {
                    last = last.max(it.try_immediate(1).ok().filter(|last| *last < MAX_LENGTH)?);
                } else if is_call(it) {
                    return None;
                } else {
                    let is_checked = it.mnemonic() == keeps_low
                        && it.near_branch64() != it.next_ip()
                        || is_checked && it.rflags_modified() == 0;
                    pending.push((at, self.index_before(at, index)?, is_checked));
                }
            }
        }
        None
    }

    /// Where an index was before an instruction, if that only copies it or leaves it alone.
    fn index_before(&mut self, at: usize, index: Index<'a>) -> Option<Index<'a>> {
        let it = &self.instructions[at];
        let is_copy = matches!(it.mnemonic(), Mnemonic::Mov | Mnemonic::Movzx)
            && it.op0_register().size() >= 4;
        match index {
            Index::Memory(read) => {
                let mut parts = [read.memory_base(), read.memory_index()].into_iter();
                (!parts.any(|part| self.changes(at, part))).then_some(index)
            }
            Index::Register(register) if !self.changes(at, register) => Some(index),
            _ if is_copy && it.op1_kind() == OpKind::Memory => Some(Index::Memory(it)),
            _ if is_copy && is_low_part(it.op1_register()) => {
                Some(Index::Register(it.op1_register()))
            }
            _ => None,
        }
    }

    fn changes(&mut self, at: usize, register: Register) -> bool {
        Effects::of(&self.instructions[at], &mut self.factory).changes.has(register)
    }

    /// The last instruction before `user` to change `register`, if they lie in one straight run.
    fn setter(&mut self, user: usize, register: Register) -> Option<usize> {
        for at in (user.saturating_sub(NEAR)..user).rev() {
            let instruction = &self.instructions[at];
            if self.predecessors.neighbours(at as u32 + 1) != [at as u32] || is_call(instruction) {
                return None;
            }
            if self.changes(at, register) {
                return Some(at);
            }
        }
        None
    }

    /// The address that `register` holds at `user`, if all direct paths to it agree. A switch has
    /// one table, so paths through other indirect jumps bring the same.
    fn constant(&mut self, jump: usize, user: usize, register: Register) -> Option<u64> {
        let mut found = None;
        let mut pending = vec![user as u32];
        let mut budget = FAR;
        while let Some(next) = pending.pop() {
            let count = self.predecessors.neighbours(next).len();
            let account = if budget >= count { &mut budget } else { &mut self.reserve };
            *account = account.checked_sub(count)?;
            for index in 0..count {
                let at = self.predecessors.neighbours(next)[index] as usize;
                if std::mem::replace(&mut self.visited[at], jump as u32) == jump as u32 {
                    continue;
                }
                if !self.changes(at, register) {
                    pending.push(at as u32);
                    continue;
                }
                let address = address_taken(self.program, &self.instructions[at])?;
                if found.replace(address).is_some_and(|other| other != address) {
                    return None;
                }
            }
        }
        found
    }
}
