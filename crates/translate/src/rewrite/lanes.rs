//! Expands gathers, scatters and byte-masked stores into one scalar access for each lane.

use super::emitter::Emitter;
use super::emulate::JNC;
use super::memory::{in_window, on_stack};
use crate::registers::{low, sized};
use bulkhead_abi::layout::{RED_ZONE, SPILL_AREA};
use iced_x86::Register::{self, RAX, RDI, RSP};
use iced_x86::{Code, EncodingKind, Instruction, Mnemonic, OpKind};

/// Two vectors do not fit in the spill area, so `rsp` steps down past it to make room for them.
const FRAME: i32 = (RED_ZONE + SPILL_AREA) as i32 + 128;
const DATA: i32 = 0;
const INDEXES: i32 = 64;

pub fn gather_or_scatter(out: &mut Emitter, stock: &Instruction) {
    use Code::*;
    if stock.segment_prefix() != Register::None {
        return out.give_up();
    }
    let is_gather = stock.op0_kind() == OpKind::Register;
    let is_evex = stock.encoding() == EncodingKind::EVEX;
    let data = if is_gather { stock.op0_register() } else { stock.op1_register() };
    let indexes = stock.memory_index();
    let size = stock.memory_size().size();
    let index_size = if stock.is_vsib64() { 8 } else { 4 };
    let lanes = (data.size() / size).min(indexes.size() / index_size);
    let (load, store) =
        if size == 8 { (Mov_r64_rm64, Mov_rm64_r64) } else { (Mov_r32_rm32, Mov_rm32_r32) };

    out.reserve(RAX);
    let [mask, address, value] = [out.borrow(), out.borrow(), out.borrow()];
    let (mask, value) = (low(mask), sized(value, size));
    let mut base = stock.memory_base();
    // `rsp` is about to move, and `rax` may hold the flags.
    if matches!(base.full_register(), RAX | RSP) {
        let copy = out.borrow();
        emit!(out, Mov_r32_rm32, low(copy), low(base));
        base = copy;
    }
    let element =
        in_window(base, address, stock.memory_index_scale(), stock.memory_displacement32());
    let vector_mask = stock.op2_register();
    let read_mask = match (size, vector_mask.is_ymm()) {
        _ if is_evex => VEX_Kmovw_r32_kr,
        (4, false) => VEX_Vmovmskps_r32_xmm,
        (4, true) => VEX_Vmovmskps_r32_ymm,
        (_, false) => VEX_Vmovmskpd_r32_xmm,
        (_, true) => VEX_Vmovmskpd_r32_ymm,
    };
    emit!(out, read_mask, mask, if is_evex { stock.op_mask() } else { vector_mask });

    in_frame(out, |out| {
        emit!(out, moves(data.size(), is_evex).1, on_stack(DATA), data);
        emit!(out, moves(indexes.size(), is_evex).1, on_stack(INDEXES), indexes);
        each_lane(out, mask, lanes, |out, lane| {
            let kept = on_stack(DATA + lane * size as i32);
            emit!(out, Mov_r32_rm32, low(address), on_stack(INDEXES + lane * index_size as i32));
            let (from, to) = if is_gather { (element, kept) } else { (kept, element) };
            emit!(out, load, value, from);
            emit!(out, store, to, value);
        });
        if is_gather {
            emit!(out, moves(lanes * size, is_evex).0, data, on_stack(DATA));
        }
    });
    let (clear, mask) = match is_evex {
        true => (VEX_Kxorw_kr_kr_kr, stock.op_mask()),
        false => (VEX_Vpxor_xmm_xmm_xmmm128, Register::XMM0 + vector_mask.number() as u32),
    };
    out.push_built(Instruction::with3(clear, mask, mask, mask));
}

pub fn masked_store(out: &mut Emitter, stock: &Instruction) {
    use Code::*;
    if stock.segment_prefix() != Register::None {
        return out.give_up();
    }
    let (read_mask, store) = match stock.mnemonic() {
        Mnemonic::Maskmovq => (Pmovmskb_r32_mm, Movq_mmm64_mm),
        Mnemonic::Maskmovdqu => (Pmovmskb_r32_xmm, Movdqu_xmmm128_xmm),
        _ => (VEX_Vpmovmskb_r32_xmm, VEX_Vmovdqu_xmmm128_xmm),
    };
    let data = stock.op1_register();
    out.reserve(RAX);
    let (mask, value) = (low(out.borrow()), sized(out.borrow(), 1));
    emit!(out, read_mask, mask, stock.op2_register());
    in_frame(out, |out| {
        emit!(out, store, on_stack(DATA), data);
        each_lane(out, mask, data.size(), |out, lane| {
            emit!(out, Mov_r8_rm8, value, on_stack(DATA + lane));
            emit!(out, Mov_rm8_r8, in_window(RDI, Register::None, 1, lane as u32), value);
        });
    });
}

fn in_frame(out: &mut Emitter, body: impl FnOnce(&mut Emitter)) {
    out.preserving(out.live.after, |out| {
        out.grow_stack(FRAME);
        body(out);
        out.grow_stack(-FRAME);
    });
}

fn each_lane(out: &mut Emitter, mask: Register, lanes: usize, body: impl Fn(&mut Emitter, i32)) {
    for lane in 0..lanes as i32 {
        out.probe();
        emit!(out, Code::Bt_rm32_imm8, mask, lane);
        out.skip(JNC, |out| body(out, lane));
    }
}

/// The load and the store for a vector of `size` bytes. The load clears the rest of the register.
fn moves(size: usize, is_evex: bool) -> (Code, Code) {
    use Code::*;
    match (size, is_evex) {
        (8, false) => (VEX_Vmovq_xmm_xmmm64, VEX_Vmovq_xmmm64_xmm),
        (16, false) => (VEX_Vmovdqu_xmm_xmmm128, VEX_Vmovdqu_xmmm128_xmm),
        (_, false) => (VEX_Vmovdqu_ymm_ymmm256, VEX_Vmovdqu_ymmm256_ymm),
        (8, true) => (EVEX_Vmovq_xmm_xmmm64, EVEX_Vmovq_xmmm64_xmm),
        (16, true) => (EVEX_Vmovdqu32_xmm_k1z_xmmm128, EVEX_Vmovdqu32_xmmm128_k1z_xmm),
        (32, true) => (EVEX_Vmovdqu32_ymm_k1z_ymmm256, EVEX_Vmovdqu32_ymmm256_k1z_ymm),
        (_, true) => (EVEX_Vmovdqu32_zmm_k1z_zmmm512, EVEX_Vmovdqu32_zmmm512_k1z_zmm),
    }
}
