//! Instructions that name `rsp`. It alone carries the window's base, which the library never sees.

use super::emitter::Emitter;
use super::memory::{self, address_of, in_slot, is_within_reach};
use crate::registers::{Set, low, sized};
use bulkhead_abi::layout::PAGE;
use bulkhead_abi::slot;
use iced_x86::Register::{self, EBP, ESP, RBP, RSP};
use iced_x86::{Code, Instruction, InstructionInfoFactory, OpAccess, OpKind};

fn operands(instruction: &Instruction) -> impl Iterator<Item = u32> {
    (0..instruction.op_count()).filter(|operand| {
        instruction.op_kind(*operand) == OpKind::Register
            && instruction.op_register(*operand).full_register() == RSP
    })
}

pub fn is_operand(instruction: &Instruction) -> bool {
    operands(instruction).next().is_some()
}

pub fn rewrite(out: &mut Emitter, stock: &Instruction) {
    let destination = stock.op0_register();
    let is_move = matches!(stock.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64)
        && stock.op0_kind() == OpKind::Register;
    if is_step(stock) {
        let mut step = *stock;
        step.set_segment_prefix(Register::None);
        out.step(&step);
    } else if is_move && destination != RSP {
        emit!(out, Code::Mov_r32_rm32, low(destination), ESP);
    } else if is_move {
        out.probe();
        let copy = out.borrow();
        memory::load_low(out, copy, stock, 1);
        set(out, copy);
    } else if stock.code() == Code::Lea_r64_m && stock.segment_prefix() == Register::None {
        out.probe();
        let copy = out.borrow();
        let address = address_of(memory::operand(out, stock));
        emit!(out, Code::Lea_r32_m, low(copy), address);
        set(out, copy);
    } else {
        through_copy(out, stock);
    }
}

fn is_step(stock: &Instruction) -> bool {
    use Code::*;
    stock.op0_register() == RSP
        && match stock.code() {
            Add_rm64_imm8 | Add_rm64_imm32 | Sub_rm64_imm8 | Sub_rm64_imm32 => {
                is_within_reach(stock.immediate(1) as i64)
            }
            And_rm64_imm8 | And_rm64_imm32 => {
                let alignment = stock.immediate(1).wrapping_neg();
                alignment.is_power_of_two() && alignment <= PAGE.into()
            }
            Lea_r64_m => {
                (stock.memory_base(), stock.memory_index()) == (RSP, Register::None)
                    && is_within_reach(stock.memory_displacement64() as i64)
            }
            _ => false,
        }
}

/// Runs the instruction on a truncated copy of `rsp`.
fn through_copy(out: &mut Emitter, stock: &Instruction) {
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(stock);
    let is_written = operands(stock)
        .any(|at| !matches!(info.op_access(at), OpAccess::Read | OpAccess::CondRead));
    if is_written {
        out.probe();
    }
    let copy = out.borrow();
    let mut instruction = *stock;
    for operand in operands(stock) {
        instruction.set_op_register(operand, sized(copy, stock.op_register(operand).size()));
    }
    emit!(out, Code::Mov_r32_rm32, low(copy), ESP);
    memory::rewrite(out, &instruction);
    if is_written {
        out.narrow(copy);
        set(out, copy);
    }
}

/// Sets `rsp` from a register that the last instruction narrowed, and destroys that register.
fn set(out: &mut Emitter, register: Register) {
    if out.has_spilled() || out.live.after.meets(Set::FLAGS) {
        emit!(out, Code::Mov_rm32_r32, in_slot(slot::POINTER), low(register));
        out.restore();
        emit!(out, Code::Mov_r64_rm64, RSP, in_slot(slot::POINTER));
    } else {
        emit!(out, Code::Add_r64_rm64, register, in_slot(slot::WINDOW));
        emit!(out, Code::Mov_r64_rm64, RSP, register);
    }
}

pub fn leave(out: &mut Emitter, stock: &Instruction) {
    if stock.code() != Code::Leaveq {
        return out.give_up();
    }
    out.probe();
    out.narrow(RBP);
    set(out, RBP);
    emit!(out, Code::Pop_r64, RBP);
}

pub fn enter(out: &mut Emitter, stock: &Instruction) {
    if stock.code() != Code::Enterq_imm16_imm8 || stock.immediate8_2nd() != 0 {
        return out.give_up();
    }
    emit!(out, Code::Push_r64, RBP);
    emit!(out, Code::Mov_r32_rm32, EBP, ESP);
    out.grow_stack(stock.immediate16().into());
}
