//! Calls through the GOT to the file's own functions.
//!
//! Such a call jumps straight to a *guard*, which stands just before the function. The guard falls
//! into it if the loader bound the GOT's word to it, and otherwise looks that word up.

use super::branch;
use super::emitter::Emitter;
use super::memory::in_window;
use crate::discover::Listing;
use crate::hints::Hints;
use crate::layout::Gap;
use crate::liveness::Live;
use crate::registers::Set;
use iced_x86::Register::{self, R10, R11, R11D, RIP};
use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand};
use std::collections::BTreeMap;

pub struct Guards<'a> {
    hints: &'a Hints,
    listing: &'a Listing,
    /// By the index of the function's first instruction.
    guards: BTreeMap<usize, Guard>,
}

#[derive(Clone, Copy)]
struct Guard {
    /// Of the GOT's word.
    place: u64,
    label: usize,
}

impl<'a> Guards<'a> {
    pub fn plan(out: &mut Emitter, hints: &'a Hints, listing: &'a Listing) -> Self {
        let mut plan = Self { hints, listing, guards: BTreeMap::new() };
        for stock in &listing.instructions {
            if let Some(function) = plan.own_function(stock) {
                let place = stock.memory_displacement64();
                let guard = || Guard { place, label: out.draft.add_label() };
                plan.guards.entry(function).or_insert_with(guard);
            }
        }
        plan
    }

    pub fn own_function(&self, stock: &Instruction) -> Option<usize> {
        self.listing.find(self.hints.import(stock)?.own?)
    }

    /// The label of the guard that a call or jump can go to.
    pub fn label_for(&self, stock: &Instruction) -> Option<usize> {
        let guard = self.guards.get(&self.own_function(stock)?)?;
        (guard.place == stock.memory_displacement64()).then_some(guard.label)
    }

    pub fn stands_before(&self, at: usize) -> bool {
        self.guards.contains_key(&at)
    }

    /// Emits the guard that stands before an instruction. Nothing may fall into it.
    pub fn emit(&self, out: &mut Emitter, at: usize) {
        let Guard { place, label } = self.guards[&at];
        out.live = Live::throughout(Set::REGISTERS - Set::of(&[R10, R11]));
        let word = in_window(RIP, Register::None, 1, place as u32);
        let elsewhere = out.draft.add_label();
        out.draft.place(elsewhere);
        emit!(out, Code::Mov_r32_rm32, R11D, word);
        branch::look_up_and_jump(out, R11);

        out.draft.add_gap(Gap::Padding);
        out.draft.place(label);
        compare(out, &self.listing.instructions[at], place, elsewhere);
    }
}

/// Branches to `elsewhere` unless the GOT's word at `place` holds the function's address.
pub fn compare(out: &mut Emitter, function: &Instruction, place: u64, elsewhere: usize) {
    let word = in_window(RIP, Register::None, 1, place as u32);
    emit!(out, Code::Lea_r32_m, R11D, MemoryOperand::with_base_displ(RIP, function.ip() as i64));
    emit!(out, Code::Cmp_r32_rm32, R11D, word);
    branch::direct(out, ConditionCode::ne, Some(elsewhere));
}
