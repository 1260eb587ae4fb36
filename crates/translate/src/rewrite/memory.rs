//! Confines memory operands, and redirects those that go through the thread pointer.

use super::emitter::Emitter;
use crate::registers::{low, sized};
use bulkhead_abi::layout::STACK_REACH;
use bulkhead_abi::slot;
use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic, OpKind, Register};

/// Where glibc's thread block holds its own address, twice, and the stack canary.
const THREAD_POINTERS: [u64; 2] = [0, 0x10];
const CANARY: u64 = 0x28;

pub fn has_memory(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

/// `[rsp + displacement]`
pub fn on_stack(displacement: i32) -> MemoryOperand {
    let size = (displacement != 0).into();
    MemoryOperand::with_base_displ_size(Register::RSP, displacement.into(), size)
}

/// `fs:[offset]`
pub fn in_slot(offset: u32) -> MemoryOperand {
    MemoryOperand { segment_prefix: Register::FS, ..MemoryOperand::with_displ(offset.into(), 8) }
}

/// `gs:[base + index*scale + displacement]`, in 32 bits.
pub fn in_window(base: Register, index: Register, scale: u32, displacement: u32) -> MemoryOperand {
    let (base, size) = match base {
        Register::RIP | Register::EIP => (Register::EIP, 4),
        Register::None => (base, 4),
        _ => (low(base), (displacement != 0).into()),
    };
    let displacement = (displacement as i32).into();
    MemoryOperand::new(base, low(index), scale, displacement, size, false, Register::GS)
}

/// A window operand as `lea` takes it.
pub fn address_of(operand: MemoryOperand) -> MemoryOperand {
    MemoryOperand { segment_prefix: Register::None, ..operand }
}

pub fn is_within_reach(distance: i64) -> bool {
    distance.unsigned_abs() < STACK_REACH as u64
}

/// The confined form of an instruction's memory operand. It may emit code and borrow a register.
pub fn operand(out: &mut Emitter, stock: &Instruction) -> MemoryOperand {
    let (base, index) = (stock.memory_base(), stock.memory_index());
    let (scale, displacement) = (stock.memory_index_scale(), stock.memory_displacement32());
    if stock.segment_prefix() != Register::FS {
        let is_plain = (base, index) == (Register::RSP, Register::None)
            && is_within_reach((displacement as i32).into());
        return match is_plain {
            true => on_stack(displacement as i32),
            false => in_window(base, index, scale, displacement),
        };
    }
    if stock.is_ip_rel_memory_operand() {
        out.give_up();
    }
    let thread = out.borrow();
    emit!(out, Code::Mov_r32_rm32, low(thread), in_slot(slot::THREAD));
    match (base, index) {
        (Register::None, _) => in_window(thread, index, scale, displacement),
        (_, Register::None) => in_window(base, thread, 1, displacement),
        _ => {
            emit!(out, Code::Lea_r32_m, low(thread), address_of(in_window(base, thread, 1, 0)));
            in_window(thread, index, scale, displacement)
        }
    }
}

pub fn with_operand(mut instruction: Instruction, operand: MemoryOperand) -> Instruction {
    instruction.set_memory_base(operand.base);
    instruction.set_memory_index(operand.index);
    instruction.set_memory_index_scale(operand.scale);
    instruction.set_memory_displacement64(operand.displacement as u64);
    instruction.set_memory_displ_size(operand.displ_size);
    instruction.set_segment_prefix(operand.segment_prefix);
    instruction
}

/// Emits an instruction whose only danger, if any, is an explicit memory operand.
pub fn rewrite(out: &mut Emitter, stock: &Instruction) {
    let mut instruction = *stock;
    if !has_memory(stock) || stock.mnemonic() == Mnemonic::Lea {
        instruction.set_segment_prefix(Register::None);
        if stock.mnemonic() == Mnemonic::Lea {
            return load_address(out, instruction);
        }
        return out.push(&instruction);
    }
    instruction.set_code(without_moffs(stock.code()));
    if !read_slot(out, instruction) {
        let operand = operand(out, &instruction);
        out.push(&with_operand(instruction, operand));
    }
}

/// `rip` and `rsp` carry a base that the library must not see.
fn load_address(out: &mut Emitter, mut lea: Instruction) {
    let destination = lea.op0_register();
    match (lea.memory_base(), lea.memory_index()) {
        _ if lea.code() != Code::Lea_r64_m => {}
        (Register::RIP, _) | (Register::RSP, Register::None) => {
            lea.set_code(Code::Lea_r32_m);
            lea.set_op0_register(low(destination));
        }
        // The sum may be an offset, not an address, so it keeps all 64 bits.
        (Register::RSP, index) => {
            let copy = if index == destination { out.borrow() } else { destination };
            emit!(out, Code::Mov_r32_rm32, low(copy), Register::ESP);
            lea.set_memory_base(copy);
        }
        _ => {}
    }
    out.push(&lea);
}

/// Emits a read of the thread pointer or the canary, if that is what the instruction is.
fn read_slot(out: &mut Emitter, mut instruction: Instruction) -> bool {
    use Mnemonic::{Add, Cmp, Mov, Push, Sub, Xor};
    let is_absolute = instruction.segment_prefix() == Register::FS
        && (instruction.memory_base(), instruction.memory_index())
            == (Register::None, Register::None);
    let size = instruction.memory_size().size();
    let slot = match instruction.memory_displacement64() {
        _ if !is_absolute || size < 4 => return false,
        CANARY => in_slot(slot::CANARY),
        offset if THREAD_POINTERS.contains(&offset) => in_slot(slot::THREAD),
        _ => return false,
    };
    match (instruction.mnemonic(), instruction.op0_kind()) {
        (Mov | Add | Sub | Xor | Cmp, OpKind::Register) => {
            out.push(&with_operand(instruction, slot));
        }
        (Cmp | Push, OpKind::Memory) => {
            let copy = out.borrow();
            emit!(out, Code::Mov_r64_rm64, copy, slot);
            instruction.set_segment_prefix(Register::None);
            instruction.set_op0_kind(OpKind::Register);
            instruction.set_op0_register(sized(copy, size));
            out.push(&instruction);
        }
        _ => return false,
    }
    true
}

fn without_moffs(code: Code) -> Code {
    match code {
        Code::Mov_AL_moffs8 => Code::Mov_r8_rm8,
        Code::Mov_AX_moffs16 => Code::Mov_r16_rm16,
        Code::Mov_EAX_moffs32 => Code::Mov_r32_rm32,
        Code::Mov_RAX_moffs64 => Code::Mov_r64_rm64,
        Code::Mov_moffs8_AL => Code::Mov_rm8_r8,
        Code::Mov_moffs16_AX => Code::Mov_rm16_r16,
        Code::Mov_moffs32_EAX => Code::Mov_rm32_r32,
        Code::Mov_moffs64_RAX => Code::Mov_rm64_r64,
        _ => code,
    }
}

/// Emits `mov register32, operand`, for one of a stock instruction's register or memory operands.
pub fn load_low(out: &mut Emitter, register: Register, stock: &Instruction, number: u32) {
    if stock.op_kind(number) == OpKind::Memory {
        let source = operand(out, stock);
        emit!(out, Code::Mov_r32_rm32, low(register), source);
    } else {
        emit!(out, Code::Mov_r32_rm32, low(register), low(stock.op_register(number)));
    }
}
