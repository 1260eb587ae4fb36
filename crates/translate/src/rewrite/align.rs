//! Decides where the code is padded.

use super::emitter::Emitter;
use super::memory::has_memory;
use crate::Options;
use crate::discover::Listing;
use crate::hints::Hints;
use crate::layout::Gap;
use iced_x86::{Instruction, Mnemonic, OpKind};

/// The most stock bytes in a loop whose branches decide its place.
const TIGHT_LOOP: u64 = 256;

/// The padding before each function entry and loop head that the compiler thought worth aligning.
pub fn padding(hints: &Hints, listing: &Listing, options: Options) -> Vec<Option<Gap>> {
    let instructions = &listing.instructions;
    let entries =
        hints.starts.iter().filter_map(|start| Some((listing.find(*start)?, Gap::Padding)));
    let heads = instructions.iter().enumerate().filter_map(|(at, branch)| {
        let head =
            listing.target(branch).filter(|to| *to <= at && branch.is_jcc_short_or_near())?;
        let is_tight = options.pad_branches && branch.ip() - instructions[head].ip() <= TIGHT_LOOP;
        Some((head, if is_tight { Gap::Loop { last: at as u32 } } else { Gap::Padding }))
    });
    let mut padding = vec![None; instructions.len()];
    for (at, gap) in entries.chain(heads) {
        let is_padded = instructions[..at].last().is_some_and(|it| it.mnemonic() == Mnemonic::Nop);
        let is_aligned = instructions[at].ip().is_multiple_of(if is_padded { 8 } else { 16 });
        if is_aligned && !matches!((padding[at], gap), (Some(Gap::Loop { .. }), Gap::Padding)) {
            padding[at] = Some(gap);
        }
    }
    padding
}

impl Emitter {
    /// Gives the next branch a place to be moved from, unless it has one.
    pub fn allow_slack(&mut self) {
        let has_some = matches!(self.draft.gaps.last(), Some((_, Gap::Slack | Gap::Fusion)));
        if self.pads_branches && !has_some {
            self.draft.add_gap(Gap::Slack);
        }
    }

    pub fn mark_fusion(&mut self, stock: &Instruction, next: Option<&Instruction>) {
        if self.pads_branches && next.is_some_and(|next| fuses(stock, next)) {
            self.allow_slack();
            self.draft.add_gap(Gap::Fusion);
        }
    }

    pub fn mark_indirect(&mut self) {
        if self.pads_branches {
            self.draft.add_gap(Gap::Indirect);
        }
        self.allow_slack();
    }
}

/// Whether processors run the two as one branch.
fn fuses(first: &Instruction, branch: &Instruction) -> bool {
    use Mnemonic::{Add, And, Cmp, Dec, Inc, Sub, Test};
    let has_immediate = first.op_count() == 2 && first.try_immediate(1).is_ok();
    branch.is_jcc_short_or_near()
        && !(has_memory(first) && (has_immediate || first.is_ip_rel_memory_operand()))
        && match first.mnemonic() {
            Cmp | Test => true,
            Add | Sub | And | Inc | Dec => first.op0_kind() == OpKind::Register,
            _ => false,
        }
}
