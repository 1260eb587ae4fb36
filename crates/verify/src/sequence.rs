//! The rules that span instructions: what has just been proved of a register, and of `rsp`.

use crate::Rule;
use crate::instruction::{Instruction, Role};
use crate::operand::{RDI, RSI, Register};

/// What the instructions just before have left in one register.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Fact {
    #[default]
    None,
    /// Less than 2³².
    Narrow(Register),
    /// An address in the window.
    Confined(Register),
    /// A quarter of the address of a table entry.
    Index(Register),
    /// The offset in the code region that the entry leads to.
    Offset(Register),
    /// The address that the entry leads to.
    Target(Register),
    /// No register: the index of the last part of the sequence that saves MXCSR.
    SavingMxcsr(u8),
}

#[derive(Default)]
pub struct Tracker {
    fact: Fact,
    /// Where the proof of `fact` began.
    since: usize,
    /// While `fact` is about `rdi`: where a proof that still confines `rsi` began.
    source_since: Option<usize>,
    /// `rsp` has been stepped and not yet probed.
    unprobed: bool,
}

impl Tracker {
    /// Takes the next instruction. If it relies on those before it, returns where they begin:
    /// control may arrive there, but at nothing later up to and including this one.
    #[inline]
    pub fn advance(&mut self, instruction: &Instruction, at: usize) -> Result<Option<usize>, Rule> {
        let role = instruction.role;
        let steps = role == Role::StepStack;
        if self.unprobed && (steps || role.branches()) {
            return Err(Rule::StackProbe);
        }
        self.unprobed = steps || self.unprobed && !instruction.probes;

        // Nearly every instruction is one of these. Testing for them first spares a jump table,
        // which would mispredict among them.
        if matches!(role, Role::Plain | Role::Narrow(_) | Role::Jump | Role::Branch) {
            let fact = if let Role::Narrow(r) = role { Fact::Narrow(r) } else { Fact::None };
            self.begin(fact, at).and(Ok(None))
        } else {
            self.continue_or_begin(role, at)
        }
    }

    #[inline(never)]
    fn continue_or_begin(&mut self, role: Role, at: usize) -> Result<Option<usize>, Rule> {
        let before = self.fact;
        let (needed, otherwise, after) = match role {
            Role::AddWindow(r) => (Fact::Narrow(r), Rule::Sequence, Fact::Confined(r)),
            Role::SetStack(r) => (Fact::Confined(r), Rule::StackPointer, Fact::None),
            Role::AddTable(r) => (Fact::Narrow(r), Rule::Sequence, Fact::Index(r)),
            Role::AddEntry(r) => (Fact::Index(r), Rule::Memory, Fact::Offset(r)),
            Role::AddEntryThrough { register: r, .. } => {
                (Fact::Index(r), Rule::Memory, Fact::Target(r))
            }
            Role::AddCode(r) => (Fact::Offset(r), Rule::Sequence, Fact::Target(r)),
            Role::SetTarget(r) | Role::JumpThroughRegister(r) => {
                (Fact::Target(r), Rule::IndirectBranch, Fact::None)
            }
            Role::SaveMxcsr(part @ 1..) => {
                (Fact::SavingMxcsr(part - 1), Rule::Sequence, Fact::SavingMxcsr(part))
            }
            Role::LoadMxcsr => (Fact::SavingMxcsr(2), Rule::Sequence, Fact::None),
            Role::String { source, destination } => {
                if source && destination {
                    self.since = self.source_since.ok_or(Rule::String)?;
                }
                (Fact::Confined(if destination { RDI } else { RSI }), Rule::String, Fact::None)
            }
            Role::SetPointer if matches!(before, Fact::Confined(RSI | RDI)) => return Ok(None),
            Role::SaveMxcsr(0) => return self.begin(Fact::SavingMxcsr(0), at).and(Ok(None)),
            Role::LoadPointer(r) => return self.begin(Fact::Confined(r), at).and(Ok(None)),
            _ => return self.begin(Fact::None, at).and(Ok(None)),
        };
        if before != needed {
            return Err(otherwise);
        }
        self.fact = after;
        Ok(Some(self.since))
    }

    /// Takes an instruction that relies on nothing before it, and proves `fact`.
    #[inline]
    fn begin(&mut self, fact: Fact, at: usize) -> Result<(), Rule> {
        let before = std::mem::replace(&mut self.fact, fact);
        if let Fact::Index(_) | Fact::Offset(_) | Fact::Target(_) | Fact::SavingMxcsr(_) = before {
            return Err(Rule::Sequence);
        }
        self.source_since = (before == Fact::Confined(RSI)).then_some(self.since);
        self.since = at;
        Ok(())
    }
}
