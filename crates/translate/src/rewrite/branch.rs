//! The sequences for calls, returns and jumps. Most of the cost of translation is here.

use super::emitter::Emitter;
use super::memory::{in_slot, load_low};
use crate::layout::Gap;
use crate::registers::{Set, low};
use bulkhead_abi::slot;
use iced_x86::Register::{self, ECX, R10, R11, RAX, RIP, RSP};
use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Mnemonic, OpKind};

/// `target` indexes the listing. With none, taking the branch faults.
pub fn direct(out: &mut Emitter, condition: ConditionCode, target: Option<usize>) {
    out.probe();
    out.allow_slack();
    match (target, (condition as u8).checked_sub(1)) {
        (Some(target), _) => out.draft.add_gap(Gap::Jump { condition, target: target as u32 }),
        (None, None) => out.trap(),
        (None, Some(number)) => out.skip(0x70 + (number ^ 1), Emitter::trap),
    }
    // Padding here never runs.
    if condition == ConditionCode::None {
        out.allow_slack();
    }
}

/// `jrcxz` and `loop` reach only 127 bytes, so they lead to a jump that reaches further.
pub fn counted(out: &mut Emitter, stock: &Instruction, target: Option<usize>) {
    let opcode = match stock.mnemonic() {
        Mnemonic::Loopne => 0xe0,
        Mnemonic::Loope => 0xe1,
        Mnemonic::Loop => 0xe2,
        _ => 0xe3,
    };
    out.probe();
    out.draft.bytes.extend([opcode, 2, 0xeb]);
    match target {
        Some(target) => {
            out.draft.bytes.push(5);
            out.draft.add_gap(Gap::LongJump { target: target as u32 });
        }
        None => {
            out.draft.bytes.push(2);
            out.trap();
        }
    }
}

pub fn syscall(out: &mut Emitter, stock: &Instruction) {
    out.keep_flags();
    out.probe();
    emit!(out, Code::Lea_r32_m, ECX, following(stock));
    emit!(out, Code::Jmp_rm64, in_slot(slot::SYSCALL));
}

pub fn call_direct(out: &mut Emitter, stock: &Instruction, target: Option<usize>) {
    let register = (!out.is_fixed).then(|| out.short().unwrap_or_else(|| out.borrow()));
    push_return_address(out, stock, register);
    out.restore();
    direct(out, ConditionCode::None, target);
}

pub fn call_indirect(out: &mut Emitter, stock: &Instruction) {
    let mut stock = *stock;
    // The push comes first, so that one register serves for both addresses.
    let can_push_first = match (stock.op0_kind(), stock.memory_base().full_register()) {
        (OpKind::Register, _) => stock.op0_register() != RSP,
        (_, RSP) => {
            stock.memory_index() == Register::None && stock.memory_displacement32() as i32 >= 0
        }
        _ => true,
    };
    let is_thread_local = stock.segment_prefix() == Register::FS;
    match out.dead(out.live.before).filter(|_| can_push_first && !is_thread_local) {
        Some(register) => {
            push_return_address(out, &stock, (!out.is_fixed).then_some(register));
            if stock.memory_base().full_register() == RSP {
                stock.set_memory_displacement64(stock.memory_displacement64() + 8);
            }
            load_low(out, register, &stock, 0);
            look_up_and_jump(out, register);
        }
        None => {
            out.probe();
            let register = scratch(out);
            load_low(out, register, &stock, 0);
            look_up(out, register);
            emit!(out, Code::Mov_rm64_r64, in_slot(slot::TARGET), register);
            push_return_address(out, &stock, Some(register));
            jump_to_slot(out);
        }
    }
}

pub fn ret(out: &mut Emitter, stock: &Instruction) {
    // Other conventions than the ABI's keep more registers, but hardly ever these two.
    if stock.code() == Code::Retnq && !out.live.after.meets(Set::of(&[R10, R11]) | Set::FLAGS) {
        emit!(out, Code::Pop_r64, R10);
        // A copy to another register takes no time.
        emit!(out, Code::Mov_r32_rm32, low(R11), low(R10));
        return look_up_and_jump(out, R11);
    }
    let register = scratch(out);
    // No second register is taken.
    out.live.after |= Set::REGISTERS;
    emit!(out, Code::Pop_r64, register);
    if stock.code() == Code::Retnq {
        return jump(out, register, |out| out.narrow(register));
    }
    out.narrow(register);
    look_up_into_slot(out, register);
    out.restore();
    out.grow_stack(-i32::from(stock.immediate16()));
    jump_to_slot(out);
}

pub fn indirect(out: &mut Emitter, stock: &Instruction) {
    out.probe();
    let register = scratch(out);
    if stock.segment_prefix() == Register::FS && stock.op0_kind() == OpKind::Memory {
        load_low(out, register, stock, 0);
        return jump(out, register, |out| out.narrow(register));
    }
    jump(out, register, |out| load_low(out, register, stock, 0));
}

/// A register for the target, which may be one that the branch itself reads.
pub fn scratch(out: &mut Emitter) -> Register {
    let keeps_flags = out.live.after.meets(Set::FLAGS);
    let taken = if keeps_flags { Set::of(&[RAX]) } else { Set::EMPTY };
    let register = out.dead(out.live.after | taken).unwrap_or_else(|| {
        out.spill(Register::R11);
        Register::R11
    });
    out.reserve(register);
    register
}

/// Jumps to the stock address that `narrow` leaves in `register`.
pub fn jump(out: &mut Emitter, register: Register, narrow: impl FnOnce(&mut Emitter)) {
    let is_quick = !out.has_spilled() && !out.live.after.meets(Set::FLAGS);
    narrow(out);
    if is_quick {
        look_up_and_jump(out, register);
    } else {
        look_up_into_slot(out, register);
        jump_to_slot(out);
    }
}

/// Jumps to the stock address that was just narrowed. A second dead register saves a load.
pub fn look_up_and_jump(out: &mut Emitter, register: Register) {
    match out.dead(out.live.after | Set::holding(register)) {
        Some(spare) => {
            emit!(out, Code::Add_r64_rm64, register, in_slot(slot::TABLE));
            emit!(out, Code::Mov_r32_rm32, low(spare), entry(register));
            emit!(out, Code::Add_rm64_r64, register, spare);
        }
        None => look_up(out, register),
    }
    emit!(out, Code::Jmp_rm64, register);
    out.mark_indirect();
}

fn entry(register: Register) -> MemoryOperand {
    MemoryOperand::with_index_scale_displ_size(register, 4, 0, 8)
}

/// Turns the stock address that was just narrowed into the address of its translation.
fn look_up(out: &mut Emitter, register: Register) {
    emit!(out, Code::Add_r64_rm64, register, in_slot(slot::TABLE));
    emit!(out, Code::Add_r32_rm32, low(register), entry(register));
    emit!(out, Code::Add_r64_rm64, register, in_slot(slot::CODE));
}

fn look_up_into_slot(out: &mut Emitter, register: Register) {
    let flags = out.live.after & Set::FLAGS;
    out.preserving(flags, |out| {
        if flags != Set::EMPTY {
            out.narrow(register);
        }
        look_up(out, register);
        emit!(out, Code::Mov_rm64_r64, in_slot(slot::TARGET), register);
    });
}

fn jump_to_slot(out: &mut Emitter) {
    out.restore();
    out.probe();
    emit!(out, Code::Jmp_rm64, in_slot(slot::TARGET));
}

/// With no register, the file must be one that always loads at its own addresses.
fn push_return_address(out: &mut Emitter, stock: &Instruction, register: Option<Register>) {
    match register {
        Some(register) => {
            emit!(out, Code::Lea_r32_m, low(register), following(stock));
            emit!(out, Code::Push_r64, register);
        }
        None => emit!(out, Code::Pushq_imm32, stock.next_ip32() as i32),
    }
}

fn following(stock: &Instruction) -> MemoryOperand {
    MemoryOperand::with_base_displ(RIP, stock.next_ip() as i64)
}
