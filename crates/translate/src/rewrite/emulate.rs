//! Integer instructions with implicit operands, or with operands that prefixes cannot confine.

use super::emitter::Emitter;
use super::memory::{self, address_of, in_slot, in_window};
use crate::registers::{Set, low, sized};
use bulkhead_abi::slot;
use iced_x86::Register::{self, AH, AL, EAX, RAX, RBX, RDI, RSI};
use iced_x86::{Code, Instruction, Mnemonic, OpKind};

pub const JNC: u8 = 0x73;
const JNE: u8 = 0x75;

pub fn string(out: &mut Emitter, stock: &Instruction) {
    let uses = |kind| stock.op_kinds().any(|own| own == kind);
    let pointers = [(RSI, OpKind::MemorySegRSI), (RDI, OpKind::MemoryESRDI)];
    let pointers = pointers.into_iter().filter(|(_, kind)| uses(*kind)).map(|(it, _)| it);
    if stock.segment_prefix() != Register::None || pointers.clone().count() == 0 {
        return out.give_up();
    }
    for pointer in pointers.clone() {
        if out.live.before.meets(Set::FLAGS) {
            emit!(out, Code::Mov_rm32_r32, in_slot(slot::POINTER), low(pointer));
            emit!(out, Code::Mov_r64_rm64, pointer, in_slot(slot::POINTER));
        } else {
            out.narrow(pointer);
            emit!(out, Code::Add_r64_rm64, pointer, in_slot(slot::WINDOW));
        }
    }
    let mut instruction = *stock;
    // Where nothing is compared, either prefix simply repeats.
    if stock.has_repne_prefix() && stock.rflags_modified() == 0 {
        instruction.set_has_repne_prefix(false);
        instruction.set_has_rep_prefix(true);
    }
    out.push(&instruction);
    pointers.for_each(|pointer| out.narrow(pointer));
}

/// Only the arithmetic flags and the direction flag take effect.
pub fn pop_flags(out: &mut Emitter) {
    const DIRECTION_BIT: i32 = 10;
    const OVERFLOW_IN_HIGH_BYTE: i32 = 8;
    out.spill(RAX);
    emit!(out, Code::Pop_r64, RAX);
    emit!(out, Code::Cld);
    emit!(out, Code::Bt_rm32_imm8, EAX, DIRECTION_BIT);
    out.skip(JNC, |out| emit!(out, Code::Std));
    emit!(out, Code::Xchg_rm8_r8, AL, AH);
    emit!(out, Code::And_AL_imm8, AL, OVERFLOW_IN_HIGH_BYTE);
    emit!(out, Code::Add_AL_imm8, AL, 0x7f);
    emit!(out, Code::Sahf);
}

/// The first load saves the host's value, so that the gate need not.
pub fn load_mxcsr(out: &mut Emitter, stock: &Instruction) {
    out.probe();
    let flags = out.live.after & Set::FLAGS;
    out.reserve(RAX);
    let mut operand = memory::operand(out, stock);
    if flags != Set::EMPTY && out.live.touched.has(RAX) {
        let address = out.borrow();
        emit!(out, Code::Lea_r32_m, low(address), address_of(operand));
        operand = in_window(address, Register::None, 1, 0);
    }
    out.preserving(flags, |out| {
        emit!(out, Code::Cmp_rm8_imm8, in_slot(slot::HAS_SAVED_MXCSR), 0);
        out.skip(JNE, |out| {
            emit!(out, Code::Stmxcsr_m32, in_slot(slot::SAVED_MXCSR));
            emit!(out, Code::Mov_rm8_imm8, in_slot(slot::HAS_SAVED_MXCSR), 1);
        });
        out.push(&memory::with_operand(*stock, operand));
    });
}

pub fn table_lookup(out: &mut Emitter, stock: &Instruction) {
    if stock.segment_prefix() != Register::None {
        return out.give_up();
    }
    let index = out.borrow();
    emit!(out, Code::Movzx_r32_rm8, low(index), AL);
    emit!(out, Code::Mov_r8_rm8, AL, in_window(RBX, index, 1, 0));
}

/// A bit number in a register can select a word far from the operand.
pub fn is_far_bit_test(stock: &Instruction) -> bool {
    matches!(stock.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
        && (stock.op0_kind(), stock.op1_kind()) == (OpKind::Memory, OpKind::Register)
}

pub fn bit_test(out: &mut Emitter, stock: &Instruction) {
    use Code::*;
    let size = stock.op1_register().size();
    let (copy, shift, test, exchange) = match size {
        _ if stock.op1_register().full_register() == Register::RSP => return out.give_up(),
        4 => (Mov_r32_rm32, Sar_rm32_imm8, Bt_rm32_r32, Cmpxchg_rm32_r32),
        8 => (Mov_r64_rm64, Sar_rm64_imm8, Bt_rm64_r64, Cmpxchg_rm64_r64),
        _ => return out.give_up(),
    };
    out.reserve(RAX);
    let operand = memory::operand(out, stock);
    let address = out.borrow();
    let [bit, word, old] = [out.borrow(), out.borrow(), RAX].map(|it| sized(it, size));
    // A bit test leaves the zero flag alone.
    let nonzero = out.live.after.meets(Set::ZERO_FLAG).then(|| sized(out.borrow(), 1));
    if let Some(nonzero) = nonzero {
        emit!(out, Setne_rm8, nonzero);
    }
    emit!(out, Lea_r32_m, low(address), address_of(operand));
    emit!(out, copy, bit, stock.op1_register());
    emit!(out, copy, word, bit);
    emit!(out, shift, word, (8 * size).ilog2());
    emit!(out, Lea_r32_m, low(address), address_of(in_window(address, word, size as u32, 0)));
    let place = in_window(address, Register::None, 1, 0);
    out.spill(RAX);
    emit!(out, copy, old, place);
    if stock.mnemonic() != Mnemonic::Bt {
        out.repeat(JNE, |out| {
            emit!(out, copy, word, old);
            emit!(out, stock.code(), word, bit);
            out.push_built(Instruction::with2(exchange, place, word).map(|mut instruction| {
                instruction.set_has_lock_prefix(stock.has_lock_prefix());
                instruction
            }));
        });
    }
    if let Some(nonzero) = nonzero {
        emit!(out, Test_rm8_r8, nonzero, nonzero);
    }
    emit!(out, test, old, bit);
}
