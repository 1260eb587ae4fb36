//! Unwind rules for the translated code.
//!
//! Frames are laid out as in the stock code. But a return address is a stock address, which the
//! rules look up in the branch table, and only `rsp` has the window's high half.

use crate::Stock;
use crate::places::Places;
use bulkhead_abi::description::TABLE_PLACEHOLDER;
use bulkhead_abi::layout::RETURN_DOOR;
use gimli::write::{self, Address, CallFrameInstruction as Rule, Expression};
use gimli::{BaseAddresses, CfaRule, CieOrFde, EhFrame, LittleEndian, Register, RegisterRule};
use gimli::{UnwindContext, UnwindSection, UnwindTableRow, X86_64, constants as dw};
use object::{Object, ObjectSection};
use std::collections::HashMap;
use std::ops::Range;

const CALLEE_SAVED: [Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];
/// Every function runs its common entry's rules again, so a long one could take quadratic time.
const MAX_COMMON_LEN: usize = 256;
const HIGH_HALF: u64 = !0 << 32;

pub struct Frames {
    /// An `.eh_frame` whose address is that of the code.
    pub section: Vec<u8>,
    /// The stock functions that it describes.
    pub ranges: Vec<Range<u64>>,
}

pub fn translate(stock: Option<&Stock>, places: &Places) -> Frames {
    let found = stock.and_then(|stock| stock.section_by_name(".eh_frame"));
    let bytes = found.as_ref().and_then(|found| found.data().ok()).unwrap_or_default();
    let bases = BaseAddresses::default().set_eh_frame(found.map_or(0, |found| found.address()));
    let section = EhFrame::new(bytes, LittleEndian);

    let (mut table, mut ranges) = (write::FrameTable::default(), Vec::new());
    let ours = table.add_cie(common_entry());
    let (mut common, mut context) = (HashMap::new(), UnwindContext::new());
    let mut entries = section.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        let partial = match entry {
            CieOrFde::Fde(partial) => partial,
            CieOrFde::Cie(cie) => {
                common.extend((cie.entry_len() <= MAX_COMMON_LEN).then_some((cie.offset(), cie)));
                continue;
            }
        };
        let missing = gimli::Error::NoUnwindInfoForAddress;
        let Ok(fde) = partial.parse(|_, _, at| common.get(&at.0).cloned().ok_or(missing)) else {
            continue;
        };
        let range = fde.initial_address()..fde.end_address();
        let (Some(span), Ok(mut rows)) =
            (places.span(&range), fde.rows(&section, &bases, &mut context))
        else {
            continue;
        };
        let start = Address::Constant(span.start.into());
        let mut moved = write::FrameDescriptionEntry::new(start, span.len() as u32);
        let (mut last_rules, mut last_offset) = (Vec::new(), 0);
        while let Ok(Some(row)) = rows.next_row() {
            let offset = places.offset(row.start_address()).saturating_sub(span.start);
            last_offset = offset.max(last_offset);
            let rules = rules(row);
            for rule in rules.iter().filter(|rule| !last_rules.contains(*rule)) {
                moved.add_instruction(last_offset, rule.clone());
            }
            last_rules = rules;
        }
        table.add_fde(ours, moved);
        ranges.push(range);
    }
    let mut written = write::EhFrame(write::EndianVec::new(LittleEndian));
    let section = table.write_eh_frame(&mut written).map(|()| written.0.into_vec());
    Frames { section: section.unwrap_or_default(), ranges }
}

fn common_entry() -> write::CommonInformationEntry {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 1 };
    let mut entry = write::CommonInformationEntry::new(encoding, 1, 1, X86_64::RA);
    entry.fde_address_encoding = dw::DW_EH_PE_pcrel | dw::DW_EH_PE_sdata4;
    entry.add_instruction(Rule::ValExpression(X86_64::RA, return_address()));
    entry
}

/// From the frame's top to the translation of its return address, or to zero at the gate.
fn return_address() -> Expression {
    let mut it = Expression::new();
    let apply = |it: &mut Expression, constant: u64, operation| {
        it.op_constu(constant);
        it.op(operation);
    };
    apply(&mut it, 8, dw::DW_OP_minus);
    it.op_deref_size(4);
    it.op_pick(0);
    it.op_pick(0);
    apply(&mut it, 4, dw::DW_OP_mul);
    it.op_addr(Address::Constant(u64::from_le_bytes(TABLE_PLACEHOLDER)));
    it.op(dw::DW_OP_plus);
    it.op_deref_size(4);
    it.op(dw::DW_OP_plus);
    take_high_half(&mut it, X86_64::RA);
    it.op(dw::DW_OP_swap);
    apply(&mut it, RETURN_DOOR.into(), dw::DW_OP_ne);
    it.op(dw::DW_OP_mul);
    it
}

/// Gives the value on top of the stack the high half of `register`.
fn take_high_half(it: &mut Expression, register: Register) {
    it.op_constu(!HIGH_HALF);
    it.op(dw::DW_OP_and);
    it.op_breg(register, 0);
    it.op_consts(HIGH_HALF as i64);
    it.op(dw::DW_OP_and);
    it.op(dw::DW_OP_or);
}

fn rules(row: &UnwindTableRow<usize>) -> Vec<Rule> {
    let top = match (row.cfa(), row.register(X86_64::RA)) {
        (&CfaRule::RegisterAndOffset { register, offset }, Some(RegisterRule::Offset(-8))) => {
            if register == X86_64::RSP {
                Rule::Cfa(register, offset as i32)
            } else {
                let mut top = Expression::new();
                top.op_breg(register, offset);
                take_high_half(&mut top, X86_64::RSP);
                Rule::CfaExpression(top)
            }
        }
        // The first frame of a thread, or one whose rules would read through a bare offset.
        _ => return vec![Rule::Cfa(X86_64::RSP, 8), Rule::Undefined(X86_64::RA)],
    };
    let saved = CALLEE_SAVED.map(|register| match row.register(register) {
        Some(RegisterRule::Offset(offset)) => Rule::Offset(register, offset as i32),
        _ => Rule::SameValue(register),
    });
    [top, Rule::Restore(X86_64::RA)].into_iter().chain(saved).collect()
}
