//! Every instruction that may carry an `fs` prefix.

use crate::Rule;
use crate::instruction::Role;
use crate::operand::Address::Absolute;
use crate::operand::Operand::{self, Memory, R32, R64};
use crate::operand::RSP;
use bulkhead_abi::slot::*;
use yaxpeax_x86::long_mode::Opcode::{self, ADD, CMP, JMP, MOV, SUB, XOR};

/// What must come before a load of MXCSR, byte for byte.
pub const SAVE_MXCSR: [&[u8]; 3] = [
    // `cmp byte fs:[HAS_SAVED_MXCSR], 0`, and `jne` over the other two parts.
    &[0x64, 0x80, 0x3c, 0x25, HAS_SAVED_MXCSR as u8, 0, 0, 0, 0, 0x75, 18],
    // `stmxcsr fs:[SAVED_MXCSR]`
    &[0x64, 0x0f, 0xae, 0x1c, 0x25, SAVED_MXCSR as u8, 0, 0, 0],
    // `mov byte fs:[HAS_SAVED_MXCSR], 1`
    &[0x64, 0xc6, 0x04, 0x25, HAS_SAVED_MXCSR as u8, 0, 0, 0, 1],
];

pub fn role(opcode: Opcode, first: Operand, second: Operand) -> Result<Role, Rule> {
    Ok(match (opcode, first, second) {
        (JMP, Memory(Absolute(TARGET | SYSCALL | RETURN | CALLBACK)), _) => Role::JumpThroughSlot,
        (MOV, Memory(Absolute(POINTER)), R32(_)) => Role::SetPointer,
        (MOV, Memory(Absolute(TARGET)), R64(register)) => Role::SetTarget(register),
        (MOV, R64(RSP), Memory(Absolute(POINTER))) => Role::Plain,
        _ if first.is_part_of_rsp() => return Err(Rule::StackPointer),
        (MOV, R64(register), Memory(Absolute(POINTER))) => Role::LoadPointer(register),
        (ADD, R64(register), Memory(Absolute(WINDOW))) => Role::AddWindow(register),
        (ADD, R64(register), Memory(Absolute(TABLE))) => Role::AddTable(register),
        (ADD, R64(register), Memory(Absolute(CODE))) => Role::AddCode(register),
        (MOV, R32(register), Memory(Absolute(THREAD | CANARY))) => Role::Narrow(register),
        (MOV | ADD | SUB | XOR | CMP, R32(_) | R64(_), Memory(Absolute(THREAD | CANARY))) => {
            Role::Plain
        }
        _ => return Err(Rule::Slot),
    })
}
