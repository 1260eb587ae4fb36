//! Finds the functions that may return with junk in `r10` or `r11`, which no caller can rely on.
//!
//! Liveness follows paths that never run, so one variable that is set only under a condition seems
//! to live from far up the call graph. This ends such lives, and leaves the two registers to returns.
//!
//! Here an extra path would be unsafe and a missing one is not, so no indirect jump is followed.

use crate::discover::Listing;
use crate::graph::Graph;
use crate::registers::{Effects, Set};
use iced_x86::{Mnemonic, Register};

const SCRATCH: Set = Set::of(&[Register::R10, Register::R11]);

/// What some path from an instruction to its function's return does.
#[derive(Clone, Copy, Default, PartialEq)]
struct Outcome {
    returns: bool,
    untouched: Set,
    /// Left as unseen code left them.
    spoiled: Set,
}

impl Outcome {
    const RETURN: Self = Self { returns: true, untouched: SCRATCH, spoiled: Set::EMPTY };

    fn or(self, other: Self) -> Self {
        Self {
            returns: self.returns || other.returns,
            untouched: self.untouched | other.untouched,
            spoiled: self.spoiled | other.spoiled,
        }
    }

    fn then(self, rest: Self) -> Self {
        if !self.returns {
            return Self::default();
        }
        Self {
            returns: rest.returns,
            untouched: self.untouched & rest.untouched,
            spoiled: self.spoiled & rest.untouched | rest.spoiled,
        }
    }
}

/// What a call to each instruction may spoil. `own` gives an instruction's effects, and what the
/// unseen code that it calls destroys.
pub fn find(
    listing: &Listing,
    predecessors: &Graph,
    callers: &Graph,
    own: impl Fn(usize) -> (Effects, Set),
) -> Vec<Set> {
    let instructions = &listing.instructions;
    // After a call that never returns comes padding, or code that something else leads to.
    let surely_returns = |next: usize| {
        instructions[next].mnemonic() != Mnemonic::Nop
            && predecessors.neighbours(next as u32).len() == 1
            && callers.neighbours(next as u32).is_empty()
    };
    let mut outcomes = vec![Outcome::default(); instructions.len()];
    let mut pending: Vec<u32> = (0..instructions.len() as u32).collect();
    while let Some(at) = pending.pop() {
        let Some(instruction) = instructions.get(at as usize) else { continue };
        let (next, (effects, clobbered)) = (listing.next(instruction), own(at as usize));
        let [rest, target] = [next, listing.target(instruction)]
            .map(|to| to.map_or_else(Outcome::default, |to| outcomes[to]));
        let untouched = SCRATCH - effects.changes - clobbered;
        let step = Outcome { returns: true, untouched, spoiled: SCRATCH & clobbered };
        let outcome = match instruction.mnemonic() {
            Mnemonic::Ret => Outcome::RETURN,
            Mnemonic::Call if instruction.is_call_near() => target.then(rest),
            Mnemonic::Call if !next.is_some_and(surely_returns) => {
                Outcome { spoiled: Set::EMPTY, ..step }.then(rest)
            }
            _ => step.then(rest.or(target)),
        };
        if std::mem::replace(&mut outcomes[at as usize], outcome) != outcome {
            pending.extend(predecessors.neighbours(at).iter().chain(callers.neighbours(at)));
        }
    }
    outcomes.into_iter().map(|outcome| outcome.spoiled).collect()
}
