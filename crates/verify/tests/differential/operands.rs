//! The operands that the rules see, against those that iced-x86 finds.

use crate::operand::{Address, Operand};
use crate::prefix::Prefixes;
use crate::vex;
use iced_x86::{Instruction, OpKind, Register};
use std::collections::BTreeSet;
use yaxpeax_x86::long_mode::{InstDecoder, Opcode};

/// Compares an accepted instruction. Returns the opcode by which the allow-list admitted it.
pub fn compare(bytes: &[u8], it: &Instruction) -> Result<Option<Opcode>, &'static str> {
    let body = Prefixes::split(bytes).unwrap().1;
    let (opcode, operands) = match vex::decode(body).unwrap() {
        Some(decoded) => {
            let memory = decoded.address.map_or(Operand::Other, Operand::Memory);
            (None, vec![decoded.result, memory])
        }
        None => {
            let decoded = InstDecoder::default().decode_slice(bytes).unwrap();
            let all = (0..decoded.operand_count()).map(|at| Operand::of(&decoded.operand(at)));
            (Some(decoded.opcode()), all.collect())
        }
    };
    // These name registers and memory that the rules know by the opcode alone.
    if it.is_string_instruction() || matches!(opcode, Some(Opcode::NOP)) {
        return Ok(opcode);
    }

    let number = |operand: &Operand| match *operand {
        Operand::R64(number) | Operand::R32(number) | Operand::Part(number) => Some(number),
        _ => None,
    };
    let register = |at| {
        let register = it.op_register(at).full_register();
        (it.op_kind(at) == OpKind::Register && register.is_gpr()).then(|| register.number() as u8)
    };
    let mut ours: Vec<_> = operands.iter().map(number).collect();
    let mut theirs: Vec<_> = (0..it.op_count()).map(register).collect();
    for registers in [&mut ours, &mut theirs] {
        match opcode {
            // The decoders order these differently, and the rules take both to be written.
            Some(Opcode::XCHG) => registers.sort(),
            // With REX.B, yaxpeax-x86 takes its `ax` for `r8w`.
            Some(Opcode::FNSTSW) => registers.retain(|register| !matches!(register, Some(0 | 8))),
            // It takes these sources for vectors, and `vex.rs` reports no source at all.
            Some(Opcode::PINSRB | Opcode::PINSRD | Opcode::PINSRQ) | None => registers.truncate(1),
            _ => {}
        }
    }
    if ours.first().unwrap_or(&None) != theirs.first().unwrap_or(&None) {
        return Err("the first operands differ");
    }
    if !ours.iter().flatten().eq(theirs.iter().flatten()) {
        return Err("the general registers differ");
    }

    let address = operands.iter().find_map(|operand| match operand {
        Operand::Memory(address) => Some(*address),
        _ => None,
    });
    let parts = (it.memory_base(), it.memory_index(), it.memory_displacement32());
    let agrees = match address {
        _ if !it.op_kinds().any(|kind| kind == OpKind::Memory) => address.is_none(),
        None => false,
        // `vex.rs` reads neither `addr32` nor EVEX's scale. The oracle bounds what they do.
        Some(Address::Stack(_)) if opcode.is_none() => {
            (parts.0.full_register(), parts.1) == (Register::RSP, Register::None)
        }
        Some(Address::Stack(distance)) => parts == (Register::RSP, Register::None, distance as u32),
        Some(Address::Absolute(place)) => parts == (Register::None, Register::None, place),
        Some(Address::Entry(index)) => {
            parts == (Register::None, Register::RAX + u32::from(index), 0)
                && it.memory_index_scale() == 4
        }
        Some(Address::Other) => true,
    };
    if agrees { Ok(opcode) } else { Err("the addresses differ") }
}

/// The opcodes that `allow.rs` names. yaxpeax-x86 has no way to list its own.
pub fn allowed() -> BTreeSet<String> {
    let source = include_str!("../../src/allow.rs").split_once("match opcode").unwrap().1;
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let words = code.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric()));
    let is_opcode = |word: &&str| word.len() > 1 && !word.contains(char::is_lowercase);
    words.filter(is_opcode).map(str::to_owned).collect()
}
