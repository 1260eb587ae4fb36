//! Sets of general registers and arithmetic flags, and what an instruction does to them.

use iced_x86::Register::{self, *};
use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, RflagsBits};
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

/// A bit for each flag, and three for each register: one if the ABI lets unseen code read it, and
/// for code that is seen, one for its low byte and one for the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Set(u64);

const LOW_BYTE: u64 = 1 << 48;
const WHOLE: u64 = LOW_BYTE | 1 << 32 | 1;

impl Set {
    pub const EMPTY: Self = Self(0);
    pub const REGISTERS: Self = Self(0xffff * WHOLE);
    pub const FLAGS: Self = Self::flags(
        RflagsBits::OF
            | RflagsBits::SF
            | RflagsBits::ZF
            | RflagsBits::AF
            | RflagsBits::CF
            | RflagsBits::PF,
    );
    pub const ZERO_FLAG: Self = Self::flags(RflagsBits::ZF);
    pub const ALL: Self = Self(Self::REGISTERS.0 | Self::FLAGS.0);

    pub const CALLEE_SAVED: Self = Self::of(&[RBX, RBP, R12, R13, R14, R15]);
    /// With `al` for variadic functions and `r10` for the static chain.
    pub const ARGUMENTS: Self = Self::of(&[RDI, RSI, RDX, RCX, R8, R9, RAX, R10]);
    pub const RESULTS: Self = Self::of(&[RAX, RDX]);
    /// Those that no instruction can name together with `ah`.
    pub const EXTENDED: Self = Self(0xff00 * WHOLE);

    /// From 64-bit registers.
    pub const fn of(registers: &[Register]) -> Self {
        match registers {
            [] => Self::EMPTY,
            [first, rest @ ..] => Self(WHOLE << (*first as u32 - RAX as u32) | Self::of(rest).0),
        }
    }

    const fn flags(bits: u32) -> Self {
        Self((bits as u64) << 16)
    }

    /// The same registers, as ones that only unseen code may read.
    pub const fn assumed(self) -> Self {
        Self(self.0 & 0xffff)
    }

    /// The general register that `register` is part of, if any.
    pub fn holding(register: Register) -> Self {
        if register.is_gpr() { Self::of(&[register.full_register()]) } else { Self::EMPTY }
    }

    pub fn has(self, register: Register) -> bool {
        self.meets(Self::holding(register))
    }

    pub fn meets(self, other: Self) -> bool {
        self & other != Self::EMPTY
    }
}

impl BitOr for Set {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Set {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Set {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Set {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// The low 32 bits of a general register. Anything else stays as it is.
pub fn low(register: Register) -> Register {
    if register.is_gpr() { register.full_register32() } else { register }
}

/// The low `size` bytes of a general register.
pub fn sized(register: Register, size: usize) -> Register {
    let number = register.full_register().number() as u32;
    match size {
        1 if number < 4 => AL + number,
        1 => SPL + (number - 4),
        2 => AX + number,
        4 => EAX + number,
        _ => RAX + number,
    }
}

#[derive(Clone, Copy, Default)]
pub struct Effects {
    pub reads: Set,
    /// Whose old value is always lost entirely.
    pub kills: Set,
    /// Registers that may be written, if only in part.
    pub changes: Set,
}

impl Effects {
    pub fn of(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Self {
        if instruction.code() == Code::Syscall {
            let kills = Set::of(&[RAX, RCX, R11]);
            return Self { reads: Set::ARGUMENTS - Set::of(&[RCX]), kills, changes: kills };
        }
        // Given zero, a bit scan leaves its destination, and glibc counts on that.
        let may_keep = matches!(
            instruction.mnemonic(),
            Mnemonic::Bsf | Mnemonic::Bsr | Mnemonic::Rdsspd | Mnemonic::Rdsspq
        );
        let mut effects = Self::default();
        let used = factory.info(instruction).used_registers().iter();
        for used in used.filter(|used| used.register().is_gpr()) {
            let (register, access) = (Set::holding(used.register()), used.access());
            let is_low_byte = used.register() == sized(used.register(), 1);
            let part = if is_low_byte { register & Set(0xffff * LOW_BYTE) } else { register };
            let access = if ignores_input(instruction) { OpAccess::Write } else { access };
            if !matches!(access, OpAccess::Write | OpAccess::CondWrite) {
                effects.reads |= part;
            }
            if !matches!(access, OpAccess::Read | OpAccess::CondRead) {
                effects.changes |= register;
            }
            if access == OpAccess::Write
                && (is_low_byte || used.register().size() >= 4)
                && !may_keep
            {
                effects.kills |= part;
            }
        }
        effects.reads |= Set::flags(instruction.rflags_read()) & Set::FLAGS;
        if !may_keep_flags(instruction) {
            effects.kills |= Set::flags(instruction.rflags_modified()) & Set::FLAGS;
        }
        effects
    }
}

/// `sbb r, r` and `or r, -1`, whose results owe nothing to their one register.
fn ignores_input(instruction: &Instruction) -> bool {
    instruction.op0_register().size() >= 4
        && match instruction.mnemonic() {
            Mnemonic::Sbb => instruction.op0_register() == instruction.op1_register(),
            Mnemonic::Or => instruction.try_immediate(1).is_ok_and(|value| value == u64::MAX),
            _ => false,
        }
}

/// Whether a count in a register may be zero, which leaves the flags as they were.
fn may_keep_flags(instruction: &Instruction) -> bool {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    match instruction.mnemonic() {
        Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shld | Shr | Shrd => {
            instruction.op_kind(instruction.op_count() - 1) == OpKind::Register
        }
        _ => {
            instruction.is_string_instruction()
                && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
        }
    }
}
