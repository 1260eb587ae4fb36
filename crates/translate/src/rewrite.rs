//! Replaces each stock instruction with a sequence that the verifier accepts, in address order.

/// Emits one instruction, given its [`Code`] and its operands.
macro_rules! emit {
    ($out:expr, $code:expr) => {
        $out.push(&iced_x86::Instruction::with($code))
    };
    ($out:expr, $code:expr, $a:expr) => {{
        let built = iced_x86::Instruction::with1($code, $a);
        $out.push_built(built)
    }};
    ($out:expr, $code:expr, $a:expr, $b:expr) => {{
        let built = iced_x86::Instruction::with2($code, $a, $b);
        $out.push_built(built)
    }};
}

mod align;
mod bind;
mod branch;
mod check;
mod emitter;
mod emulate;
mod inline;
mod lanes;
mod memory;
mod stack;
mod switch;

use crate::classify::{Class, classify};
use crate::discover::{Listing, continues, is_call};
use crate::hints::Hints;
use crate::jumps::Jumps;
use crate::layout::{Draft, TOO_MUCH_CODE};
use crate::liveness::Live;
use crate::read::Program;
use crate::registers::low;
use crate::{Error, Options, Trap};
use bind::Guards;
use bulkhead_abi::image::MAX_ADDRESS;
use emitter::Emitter;
use iced_x86::{
    Code, ConditionCode, FlowControl, Instruction, Mnemonic, Register, RoundingControl,
};
use inline::Inliner;

pub fn rewrite(
    program: &Program,
    hints: &Hints,
    listing: &Listing,
    jumps: &Jumps,
    live: &[Live],
    options: Options,
) -> Result<(Draft, Vec<Trap>), Error> {
    let padding = align::padding(hints, listing, options);

    let mut out = Emitter::new(program.is_fixed, options.pad_branches, listing.instructions.len());
    let guards = Guards::plan(&mut out, hints, listing);
    let mut inliner = Inliner::new(hints, listing, live, &guards);
    let switches = switch::plan(&mut out, program, listing, jumps, live);
    let mut traps = Vec::new();
    for (at, stock) in listing.instructions.iter().enumerate() {
        if out.draft.bytes.len() >= MAX_ADDRESS as usize {
            return Err(TOO_MUCH_CODE);
        }
        if guards.stands_before(at) {
            guards.emit(&mut out, at);
        } else if let Some(gap) = padding[at] {
            out.draft.add_gap(gap);
        }
        out.mark_fusion(stock, listing.instructions.get(at + 1));
        out.begin(at, stock, live[at]);
        // A copy would lack the checks.
        if !options.check_pointers && inliner.replace(&mut out, at) {
            continue;
        }
        let class = classify(stock);
        match class {
            _ if hints.is_patched(stock.ip()..stock.next_ip()) => out.give_up(),
            Class::Vanishes => {}
            Class::Faults => out.trap(),
            Class::Unconfinable => out.give_up(),
            Class::Confinable => {
                let stock = canonical(*stock);
                if options.check_pointers {
                    check::addresses(&mut out, &stock);
                }
                match switches.get(&at) {
                    Some(part) => switch::rewrite(&mut out, &stock, part),
                    None => confine(
                        &mut out,
                        &stock,
                        guards.label_for(&stock).or(listing.target(&stock)),
                    ),
                }
            }
        }
        if !out.finish() {
            if listing.is_sure(stock) || hints.frame_at(stock.ip()).is_some() {
                let mnemonic = format!("{:?}", stock.mnemonic()).to_lowercase();
                traps.push(Trap { address: stock.ip32(), mnemonic });
            }
        } else if continues(stock) && !is_call(stock) && stock.code() != Code::Syscall {
            let next = listing.next(stock);
            if next != Some(at + 1) || guards.stands_before(at + 1) {
                out.keep_flags();
                branch::direct(&mut out, ConditionCode::None, next);
            }
        }
        if let Some(part) = switches.get(&at) {
            switch::emit_landings(&mut out, stock, part, listing);
        }
        if listing.next(stock).is_none() {
            inliner.emit_exits(&mut out);
        }
    }
    Ok((out.draft, traps))
}

/// Drops the prefixes and bits that the processor ignores, and the verifier does not.
fn canonical(mut instruction: Instruction) -> Instruction {
    use Code::*;
    let code = instruction.code();
    let mut narrowed = |code| {
        instruction.set_code(code);
        instruction.set_op0_register(low(instruction.op0_register()));
    };
    match code {
        VEX_Vpextrb_r64m8_xmm_imm8 => narrowed(VEX_Vpextrb_r32m8_xmm_imm8),
        VEX_Vpextrw_r64m16_xmm_imm8 => narrowed(VEX_Vpextrw_r32m16_xmm_imm8),
        EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er
        | EVEX_Vcvtudq2pd_zmm_k1z_ymmm256b32_er
        | EVEX_Vcvtsi2sd_xmm_xmm_rm32_er
        | EVEX_Vcvtusi2sd_xmm_xmm_rm32_er => {
            instruction.set_rounding_control(RoundingControl::None);
        }
        _ => {}
    }
    if instruction.segment_prefix() != Register::FS {
        instruction.set_segment_prefix(Register::None);
    }
    if !instruction.is_string_instruction() {
        instruction.set_has_rep_prefix(false);
        instruction.set_has_repne_prefix(false);
    }
    instruction
}

/// `target` is the label that a branch goes to, if it is known.
fn confine(out: &mut Emitter, stock: &Instruction, target: Option<usize>) {
    use Mnemonic::*;
    if stock.flow_control() != FlowControl::Next {
        out.allow_slack();
    }
    match stock.mnemonic() {
        Syscall => branch::syscall(out, stock),
        Call if stock.is_call_near() || target.is_some() => branch::call_direct(out, stock, target),
        Call => branch::call_indirect(out, stock),
        Ret => branch::ret(out, stock),
        Jmp if stock.is_jmp_near_indirect() && target.is_none() => branch::indirect(out, stock),
        Jrcxz | Loop | Loope | Loopne => branch::counted(out, stock, target),
        _ if stock.flow_control() != FlowControl::Next => {
            branch::direct(out, stock.condition_code(), target);
        }
        Enter => stack::enter(out, stock),
        Leave => stack::leave(out, stock),
        Popfq => emulate::pop_flags(out),
        Ldmxcsr | Vldmxcsr | Fxrstor | Fxrstor64 => emulate::load_mxcsr(out, stock),
        Xlatb => emulate::table_lookup(out, stock),
        Maskmovq | Maskmovdqu | Vmaskmovdqu => lanes::masked_store(out, stock),
        _ if stock.is_vsib() => lanes::gather_or_scatter(out, stock),
        _ if stock.is_string_instruction() => emulate::string(out, stock),
        _ if emulate::is_far_bit_test(stock) => emulate::bit_test(out, stock),
        _ if stack::is_operand(stock) => stack::rewrite(out, stock),
        _ => memory::rewrite(out, stock),
    }
}
