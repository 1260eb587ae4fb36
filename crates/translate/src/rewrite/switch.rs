//! Jumps through constant tables of offsets.
//!
//! Reading the stock table and then the branch table would take two loads, one after the other,
//! before a mispredicted jump could be put right. So each entry gets an address of its own, a
//! *case*, which the branch table leads straight to the entry's target.

use super::branch;
use super::emitter::Emitter;
use super::memory::{address_of, in_window};
use crate::discover::Listing;
use crate::jumps::{Jumps, offset_targets};
use crate::liveness::Live;
use crate::origin::Table;
use crate::read::Program;
use crate::registers::{Set, low};
use iced_x86::Register::{self, RIP, RSP};
use iced_x86::{Code, ConditionCode, FlowControl, Instruction, MemoryOperand, Mnemonic};
use std::collections::BTreeMap;

/// What replaces one of the three instructions of such a jump.
pub enum Part {
    Nothing,
    /// Computes the case's address.
    Address(MemoryOperand),
    Copy(Register),
    /// With the case's address, unless the jump's register holds it already.
    Jump(Option<MemoryOperand>, Vec<Landing>),
}

/// Where a case leads if its target needs the jump's register to hold the target's address.
pub struct Landing {
    label: usize,
    target: usize,
}

/// The parts, by the index of the instruction that each replaces.
pub fn plan(
    out: &mut Emitter,
    program: &Program,
    listing: &Listing,
    jumps: &Jumps,
    live: &[Live],
) -> BTreeMap<usize, Part> {
    let instructions = &listing.instructions;
    let mut parts = BTreeMap::new();
    let mut firsts = BTreeMap::new();
    for &(jump, table) in &jumps.tables {
        let Table { start: Some(start), length: Some(length), load, sum } = table else { continue };
        let Some(bytes) = program.constants_at(start).get(..4 * length as usize) else { continue };
        let is_over_budget = out.draft.cases.len() > program.file.len() / 4;
        if is_over_budget || !is_private(instructions, live, table, jump) {
            continue;
        }
        let register = instructions[jump].op0_register();
        let mut landings = Vec::new();
        let first = *firsts.entry((start, length, register)).or_insert_with(|| {
            let first = out.draft.cases.len();
            let mut labels = BTreeMap::new();
            for target in offset_targets(start, bytes).map(|target| listing.find(target)) {
                let is_read =
                    |at: usize| (live[at].before - Set::REGISTERS.assumed()).has(register);
                let label = target.map(|target| match is_read(target) {
                    true => *labels.entry(target).or_insert_with(|| out.draft.add_label()),
                    false => target,
                });
                out.draft.cases.push(label.map(|label| label as u32));
            }
            landings.extend(labels.into_iter().map(|(target, label)| Landing { label, target }));
            first as u32
        });
        let stock = &instructions[load];
        let distance = (program.end + first).wrapping_sub(start as u32);
        let case = address_of(in_window(stock.memory_base(), stock.memory_index(), 1, distance));
        let three = match (jump - load, stock.op0_register()) {
            (2, _) => [Part::Nothing, Part::Nothing, Part::Jump(Some(case), landings)],
            (_, offset) if offset == register => {
                [Part::Address(case), Part::Nothing, Part::Jump(None, landings)]
            }
            (_, offset) => [Part::Address(case), Part::Copy(offset), Part::Jump(None, landings)],
        };
        parts.extend([load, sum, jump].into_iter().zip(three));
    }
    parts
}

/// Whether only the jump and its targets can see what the load and the sum compute.
fn is_private(instructions: &[Instruction], live: &[Live], table: Table, jump: usize) -> bool {
    let (load, sum) = (&instructions[table.load], &instructions[table.sum]);
    let (offset, target) = (Set::holding(load.op0_register()), Set::holding(sum.op0_register()));
    let flags = if sum.mnemonic() == Mnemonic::Add { Set::FLAGS } else { Set::EMPTY };
    let leaves = |between: &[Live], set| between.iter().all(|it| !it.touched.meets(set));
    // A branch would take a case's address elsewhere, or bring an offset from a copy.
    instructions[table.load..jump].iter().all(|it| it.flow_control() == FlowControl::Next)
        && sum.op0_register().is_gpr64()
        && !(offset | target).has(RSP)
        && !load.has_segment_prefix()
        && load.memory_base().is_gpr64()
        && load.memory_base() != load.op0_register()
        && leaves(&live[table.load + 1..table.sum], offset)
        && leaves(&live[table.sum + 1..jump], target)
        && !live[table.sum].after.meets((offset - target) | flags)
}

pub fn rewrite(out: &mut Emitter, stock: &Instruction, part: &Part) {
    let register = stock.op0_register();
    let load = |out: &mut Emitter, into, case| match case {
        Some(case) => emit!(out, Code::Lea_r32_m, low(into), case),
        None => emit!(out, Code::Mov_r32_rm32, low(into), low(register)),
    };
    match *part {
        Part::Nothing => {}
        Part::Address(case) => load(out, register, Some(case)),
        Part::Copy(offset) => emit!(out, Code::Mov_r32_rm32, low(register), low(offset)),
        Part::Jump(case, _) => {
            out.probe();
            out.live.after = out.live.after - Set::holding(register);
            let scratch = branch::scratch(out);
            branch::jump(out, scratch, |out| load(out, scratch, case));
        }
    }
}

/// Emits what follows a part, after its own sequence has ended.
pub fn emit_landings(out: &mut Emitter, stock: &Instruction, part: &Part, listing: &Listing) {
    let Part::Jump(_, landings) = part else { return };
    for &Landing { label, target } in landings {
        let address = MemoryOperand::with_base_displ(RIP, listing.instructions[target].ip() as i64);
        out.draft.place(label);
        emit!(out, Code::Lea_r32_m, low(stock.op0_register()), address);
        branch::direct(out, ConditionCode::None, Some(target));
    }
}
