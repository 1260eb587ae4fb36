//! Traces how each indirect jump came by its target.

use crate::discover::{Listing, address_taken, is_call, is_stub};
use crate::graph::Graph;
use crate::read::Program;
use crate::registers::Effects;
use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

/// How many instructions to search for those that set a register. A table's address is often
/// loaded once, ahead of a large loop.
const NEAR: usize = 32;
const FAR: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// A stored pointer: to a function, or to a label whose address is taken.
    Loaded,
    /// The same, from an array at this address.
    Array(u64),
    /// A table of offsets from its own start, which is given if it is certain.
    Table(Option<u64>),
    Computed,
    Unknown,
}

struct Tracer<'a> {
    program: &'a Program<'a>,
    instructions: &'a [Instruction],
    /// By fall-through and by direct jumps.
    predecessors: Graph,
    factory: InstructionInfoFactory,
    /// For each instruction, the last jump whose search passed it.
    visited: Vec<u32>,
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
    };
    (0..instructions.len())
        .filter(|at| instructions[*at].code() == Code::Jmp_rm64 && !is_stub(&instructions[*at]))
        .map(|at| (at, tracer.origin(at)))
        .collect()
}

fn loaded(source: &Instruction) -> Origin {
    match (source.memory_base(), source.memory_index()) {
        // A value on the stack may be one that the function computed.
        (Register::RSP | Register::RBP, Register::None) => Origin::Unknown,
        (Register::None, _) if source.memory_index_scale() == 8 => {
            Origin::Array(source.memory_displacement64())
        }
        _ => Origin::Loaded,
    }
}

impl Tracer<'_> {
    fn origin(&mut self, jump: usize) -> Origin {
        let instructions = self.instructions;
        if instructions[jump].op0_kind() == OpKind::Memory {
            return loaded(&instructions[jump]);
        }
        let Some(at) = self.setter(jump, instructions[jump].op0_register()) else {
            return Origin::Unknown;
        };
        let setter = &instructions[at];
        let (a, b) = match setter.mnemonic() {
            Mnemonic::Mov if setter.op1_kind() == OpKind::Memory => return loaded(setter),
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
        let base = [(a, b), (b, a)].into_iter().find(|pair| self.adds_entry(at, pair.0, pair.1));
        base.map_or(Origin::Computed, |(_, base)| Origin::Table(self.constant(jump, at, base)))
    }

    /// Whether `sum` adds `base` to the result of `movsxd offset, [base + index*4]`.
    fn adds_entry(&mut self, sum: usize, offset: Register, base: Register) -> bool {
        self.setter(sum, offset).is_some_and(|at| {
            let load = &self.instructions[at];
            load.code() == Code::Movsxd_r64_rm32
                && (load.memory_base(), load.memory_index_scale()) == (base, 4)
                && load.memory_displacement64() == 0
                && (at..sum).all(|between| !self.changes(between, base))
        })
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
            budget = budget.checked_sub(count)?;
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
