//! The decoder's operands, reduced to what the rules ask about.

use yaxpeax_x86::long_mode::{self as decoded, RegSpec, register_class as class};

/// A general register's number, whatever its width.
pub type Register = u8;
pub const RSP: Register = 4;
pub const RSI: Register = 6;
pub const RDI: Register = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    R64(Register),
    R32(Register),
    /// One or two bytes of a general register.
    Part(Register),
    /// A segment, control or debug register.
    System,
    Immediate(i64),
    Memory(Address),
    /// A vector, mask or x87 register, or no operand.
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Address {
    /// `[rsp + d]`
    Stack(i32),
    /// `[disp32]`
    Absolute(u32),
    /// `[R * 4]`, with a 64-bit register.
    Entry(Register),
    Other,
}

impl Operand {
    #[inline]
    pub fn of(operand: &decoded::Operand) -> Self {
        use decoded::Operand::*;
        match *operand {
            Register { reg }
            | RegisterMaskMerge { reg, .. }
            | RegisterMaskMergeSae { reg, .. }
            | RegisterMaskMergeSaeNoround { reg, .. } => Self::register(reg),
            ImmediateI8 { imm } => Self::Immediate(imm.into()),
            ImmediateI32 { imm } => Self::Immediate(imm.into()),
            ImmediateI64 { imm } => Self::Immediate(imm),
            MemDeref { base } | MemDerefMasked { base, .. } if base == RegSpec::rsp() => {
                Self::Memory(Address::Stack(0))
            }
            Disp { base, disp } | DispMasked { base, disp, .. } if base == RegSpec::rsp() => {
                Self::Memory(Address::Stack(disp))
            }
            AbsoluteU32 { addr } => Self::Memory(Address::Absolute(addr)),
            MemIndexScale { index, scale: 4 } if index.class() == class::Q => {
                Self::Memory(Address::Entry(index.num()))
            }
            _ if operand.is_memory() => Self::Memory(Address::Other),
            _ => Self::Other,
        }
    }

    fn register(register: RegSpec) -> Self {
        // EVEX has a fifth bit, which a processor may ignore for a general register.
        let number = register.num() % 16;
        match register.class() {
            class::Q => Self::R64(number),
            class::D => Self::R32(number),
            class::W | class::RB => Self::Part(number),
            // Without REX, 4 to 7 are `ah` to `bh`.
            class::B => Self::Part(number % 4),
            class::X | class::Y | class::Z | class::K | class::MM | class::ST => Self::Other,
            _ => Self::System,
        }
    }

    pub fn is_general_register(self) -> bool {
        matches!(self, Self::R64(_) | Self::R32(_) | Self::Part(_))
    }

    pub fn is_part_of_rsp(self) -> bool {
        matches!(self, Self::R64(RSP) | Self::R32(RSP) | Self::Part(RSP))
    }
}
