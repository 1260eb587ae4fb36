//! The rules that one instruction must keep, whatever stands around it.

use crate::allow::{self, Class};
use crate::operand::Operand::{self, Immediate, Memory, R32, R64};
use crate::operand::{Address, RSP, Register};
use crate::prefix::{
    ADDR32, FLAT_SEGMENT, FS, GS, LOCK, OPERAND_SIZE, PADDING, Prefixes, REPEAT, WINDOWED,
};
use crate::{Rule, slot, vex};
use bulkhead_abi::layout::{PAGE, STACK_REACH};
use yaxpeax_arch::{Decoder, LengthedInstruction, U8Reader};
use yaxpeax_x86::long_mode::{InstDecoder, Opcode};

/// The processor refuses anything longer.
const MAX_LEN: usize = 15;

/// An instruction that is safe if its role fits its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub len: u8,
    /// How many of its first bytes settle all this. The rest are numbers that no rule here reads.
    pub settled_by: u8,
    pub role: Role,
    /// It faults unless `rsp` is within reach of the window.
    pub probes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Role {
    Plain,
    /// Clears the register's upper half.
    Narrow(Register),
    /// `add R, fs:[WINDOW]`
    AddWindow(Register),
    /// `mov R, fs:[POINTER]`
    LoadPointer(Register),
    /// `mov fs:[POINTER], r32`
    SetPointer,
    /// `mov rsp, R`
    SetStack(Register),
    /// Moves `rsp` by no more than its reach.
    StepStack,
    /// Whether it goes through `rsi`, and through `rdi`.
    String {
        source: bool,
        destination: bool,
    },
    /// `add R, fs:[TABLE]`
    AddTable(Register),
    /// `add R32, [R*4]`
    AddEntry(Register),
    /// `mov S32, [R*4]; add R, S`, which count as one instruction.
    AddEntryThrough {
        register: Register,
        spare: Register,
    },
    /// `add R, fs:[CODE]`
    AddCode(Register),
    /// `mov fs:[TARGET], R`
    SetTarget(Register),
    /// One of the parts of [`slot::SAVE_MXCSR`], by its index.
    SaveMxcsr(u8),
    LoadMxcsr,
    JumpThroughRegister(Register),
    JumpThroughSlot,
    /// A direct `jmp`.
    Jump,
    /// A conditional `Jump`.
    Branch,
    Trap,
}

impl Role {
    pub fn branches(self) -> bool {
        use Role::*;
        matches!(self, JumpThroughRegister(_) | JumpThroughSlot | Jump | Branch)
    }

    pub fn falls_through(self) -> bool {
        use Role::*;
        !matches!(self, JumpThroughRegister(_) | JumpThroughSlot | Jump | Trap)
    }
}

/// How far a [`Role::Jump`] or [`Role::Branch`] goes from its end. `code` ends with it.
#[inline]
pub fn distance(code: &[u8], len: u8) -> i32 {
    match *code {
        // With no prefix but REX, the short forms take at most 3 bytes and the long at least 5.
        [.., a, b, c, d] => i32::from_le_bytes([a, b, c, d]) >> if len < 5 { 24 } else { 0 },
        [.., last] => (last as i8).into(),
        [] => 0,
    }
}

/// Checks the instruction that `code` begins with.
pub fn check(code: &[u8]) -> Result<Instruction, Rule> {
    let code = code.get(..MAX_LEN).unwrap_or(code);
    if let Some(part) = slot::SAVE_MXCSR.iter().position(|part| code.starts_with(part)) {
        let (len, role) = (slot::SAVE_MXCSR[part].len() as u8, Role::SaveMxcsr(part as u8));
        return Ok(Instruction { len, settled_by: len, role, probes: false });
    }
    let (prefixes, body) = Prefixes::split(code)?;
    let (len, parts) = match vex::decode(body)? {
        Some(vex::Decoded { len, result: first, address }) => {
            // The rules name no vector opcode, so any will do.
            let (opcode, class, second) = (Opcode::VPOR, Class::Selected, Operand::Other);
            let parts = Parts { prefixes, opcode, class, first, second, address };
            (code.len() - body.len() + len, parts)
        }
        None => Parts::decode(prefixes, code)?,
    };
    if len > code.len() {
        return Err(Rule::Encoding);
    }
    let role = parts.role(body)?;
    if let Role::AddEntryThrough { register, spare } = role {
        let add = [
            0x48 | (spare / 8) << 2 | (register / 8),
            0x01,
            0xc0 | (spare % 8) << 3 | (register % 8),
        ];
        let len = code[len..].starts_with(&add).then_some(len as u8 + 3).ok_or(Rule::Sequence)?;
        return Ok(Instruction { len, settled_by: len, role, probes: false });
    }
    let settled_by = match opcode_and_addressing_len(body) {
        Some(head) if parts.ignores_numbers(role) => len.min(code.len() - body.len() + head),
        _ => len,
    };
    Ok(Instruction { len: len as u8, settled_by: settled_by as u8, role, probes: parts.probes() })
}

/// At least the bytes that a legacy opcode, its ModRM and its SIB take. Only a displacement and an
/// immediate can follow them.
fn opcode_and_addressing_len(body: &[u8]) -> Option<usize> {
    let opcode = match body {
        [0xc4 | 0xc5 | 0x62, ..] => return None,
        [0x0f, 0x38 | 0x3a, ..] => 3,
        [0x0f, ..] => 2,
        _ => 1,
    };
    match *body {
        // Branches, `push` and `mov` of a constant have no ModRM.
        [0x68 | 0x70..=0x7f | 0xb8..=0xbf | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => {
            Some(opcode)
        }
        _ => {
            body.get(opcode).map(|modrm| opcode + 1 + usize::from(*modrm < 0xc0 && modrm & 7 == 4))
        }
    }
}

struct Parts {
    prefixes: Prefixes,
    opcode: Opcode,
    class: Class,
    first: Operand,
    second: Operand,
    /// Of the memory operand, in whichever place it stands.
    address: Option<Address>,
}

impl Parts {
    fn decode(prefixes: Prefixes, code: &[u8]) -> Result<(usize, Self), Rule> {
        let mut decoded = Default::default();
        let outcome = InstDecoder::default().decode_into(&mut decoded, &mut U8Reader::new(code));
        outcome.map_err(|_| Rule::Encoding)?;
        let opcode = decoded.opcode();
        let class = allow::class(opcode).ok_or(Rule::Opcode)?;
        let (mut first, mut second, mut address) = (Operand::Other, Operand::Other, None);
        for index in 0..decoded.operand_count() {
            let operand = Operand::of(&decoded.operand(index));
            match operand {
                Operand::System => return Err(Rule::SystemRegister),
                Memory(found) => address = Some(found),
                _ => {}
            }
            match index {
                0 => first = operand,
                1 => second = operand,
                _ => {}
            }
        }
        let len = decoded.len().to_const() as usize;
        Ok((len, Self { prefixes, opcode, class, first, second, address }))
    }

    /// Whether the instruction would get `role` whatever its displacement and immediate were.
    fn ignores_numbers(&self, role: Role) -> bool {
        matches!(role, Role::Plain | Role::Narrow(_) | Role::Jump | Role::Branch)
            && (self.address.is_none() || self.class == Class::Address || self.prefixes.has(GS))
    }

    fn probes(&self) -> bool {
        // An operand in the window is based on `esp`, so it is no `Stack`.
        matches!(
            (self.class, self.address),
            (Class::Push | Class::Pop, _) | (Class::Move | Class::Compare, Some(Address::Stack(_)))
        )
    }

    /// `body` begins at the opcode.
    fn role(&self, body: &[u8]) -> Result<Role, Rule> {
        let prefixes = self.prefixes;
        match self.class {
            Class::String { source, destination } => {
                prefixes.allow_only(OPERAND_SIZE | REPEAT)?;
                Ok(Role::String { source, destination })
            }
            _ if prefixes.has(FS) => {
                let role = slot::role(self.opcode, self.first, self.second)?;
                prefixes.allow_only(FS).and(Ok(role))
            }
            // With `66`, Intel and AMD disagree on a branch's length and on where it goes.
            Class::Jump | Class::Branch => self.branch().and_then(|role| {
                prefixes.allow_only(0)?;
                Ok(role)
            }),
            Class::Trap => prefixes.allow_only(0).and(Ok(Role::Trap)),
            Class::Nop => self.nop(body).and(Ok(Role::Plain)),
            _ => self.computation(),
        }
    }

    fn branch(&self) -> Result<Role, Rule> {
        match self.first {
            Immediate(_) if self.class == Class::Jump => Ok(Role::Jump),
            Immediate(_) => Ok(Role::Branch),
            R64(register) => Ok(Role::JumpThroughRegister(register)),
            _ if self.prefixes.has(OPERAND_SIZE) => Err(Rule::Prefix),
            _ => Err(Rule::IndirectBranch),
        }
    }

    /// The decoder calls all reserved hints no-ops, but processors have given some a meaning:
    /// `rdssp` writes a register, and `bndstx` memory.
    fn nop(&self, body: &[u8]) -> Result<(), Rule> {
        match *body {
            // `pause` is one of these.
            [0x90, ..] => self.prefixes.allow_only(OPERAND_SIZE | PADDING | REPEAT),
            [0x0f, 0x1f, modrm, ..] if modrm & 0x38 == 0 => {
                self.prefixes.allow_only(OPERAND_SIZE | PADDING | FLAT_SEGMENT | WINDOWED)
            }
            // AMD's `prefetch`.
            [0x0f, 0x0d, modrm, ..] if modrm & 0x38 == 0 && self.address.is_some() => {
                self.computation().and(Ok(()))
            }
            _ => Err(Rule::Opcode),
        }
    }

    fn computation(&self) -> Result<Role, Rule> {
        let Self { prefixes, opcode, class, first, second, address } = *self;
        let selector = if class == Class::Selected { REPEAT } else { 0 };
        let addressing = if address.is_some() { WINDOWED } else { 0 };
        prefixes.allow_only(OPERAND_SIZE | LOCK | selector | addressing)?;

        if let (R32(result), Memory(Address::Entry(register))) = (first, second)
            && prefixes.allow_only(0).is_ok()
        {
            match opcode {
                Opcode::ADD if result == register => return Ok(Role::AddEntry(register)),
                Opcode::MOV if result != register && result != RSP => {
                    return Ok(Role::AddEntryThrough { register, spare: result });
                }
                _ => {}
            }
        }
        if let Some(address) = address
            && class != Class::Address
        {
            self.confine(address)?;
        }
        match (class, first, second) {
            (Class::BitTest, Memory(_), _) if second.is_general_register() => Err(Rule::BitOffset),
            (Class::Compare | Class::Push, ..) => Ok(Role::Plain),
            (Class::LoadsMxcsr, ..) => Ok(Role::LoadMxcsr),
            (Class::TwoResults, ..) if second.is_part_of_rsp() => Err(Rule::StackPointer),
            _ if first.is_part_of_rsp() => self.stack_write(),
            (Class::Move | Class::Address, R32(register), R32(_) | Memory(_)) => {
                Ok(Role::Narrow(register))
            }
            _ => Ok(Role::Plain),
        }
    }

    fn confine(&self, address: Address) -> Result<(), Rule> {
        match address {
            _ if self.prefixes.has(WINDOWED) => Ok(()),
            _ if self.prefixes.has_any(WINDOWED) => Err(Rule::Memory),
            Address::Stack(distance) => within_reach(distance.into()),
            _ => Err(Rule::Memory),
        }
    }

    fn stack_write(&self) -> Result<Role, Rule> {
        if self.first != R64(RSP) || self.prefixes.has_any(OPERAND_SIZE | ADDR32) {
            return Err(Rule::StackPointer);
        }
        match (self.opcode, self.second) {
            (Opcode::MOV, R64(register)) => return Ok(Role::SetStack(register)),
            (Opcode::ADD | Opcode::SUB, Immediate(step)) => within_reach(step)?,
            (Opcode::LEA, Memory(Address::Stack(step))) => within_reach(step.into())?,
            (Opcode::AND, Immediate(mask)) if (-i64::from(PAGE)..0).contains(&mask) => {}
            (Opcode::AND, Immediate(_)) => return Err(Rule::StackReach),
            _ => return Err(Rule::StackPointer),
        }
        Ok(Role::StepStack)
    }
}

fn within_reach(distance: i64) -> Result<(), Rule> {
    if distance.unsigned_abs() <= STACK_REACH as u64 { Ok(()) } else { Err(Rule::StackReach) }
}
