//! Writes a program of independent sequences, each a nest of random pieces.

use crate::catalogue::{self, Catalogue};
use bulkhead_seeded::Rng;
use iced_x86::{Code, Encoder, Instruction, Mnemonic, OpKind, Register, RflagsBits};

/// Appends formatted assembly.
macro_rules! emit {
    ($generator:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $generator.text += &line;
        $generator.text.push('\n');
    }};
}
pub(crate) use emit;

/// Each arithmetic flag, and its place in `rflags`.
const FLAGS: [(u32, u16); 6] = {
    use RflagsBits as F;
    [(F::CF, 0), (F::PF, 2), (F::AF, 4), (F::ZF, 6), (F::SF, 7), (F::OF, 11)]
};
pub const ALL_FLAGS: u32 = 0x3f;
const RED_ZONE: i64 = -128;
const POOL_WORDS: usize = 8192;
const MAX_NESTING: usize = 3;

pub struct Program {
    pub source: String,
    pub sequences: Vec<Sequence>,
}

pub struct Sequence {
    pub source: String,
    pub undefined_flags: u16,
}

pub struct Generator<'a> {
    catalogue: &'a Catalogue,
    pub random: Rng,
    pub is_fixed: bool,
    /// The function being written, and those that it calls.
    pub text: String,
    pub functions: String,
    /// How far `rsp` is below `stack`.
    pub depth: i64,
    /// The lowest offset from `stack` that a piece may write. Return addresses lie below it.
    pub floor: i64,
    /// The flags that may be undefined here, as `RflagsBits`.
    pub undefined: u32,
    nesting: usize,
    labels: usize,
}

pub fn program(catalogue: &Catalogue, random: Rng, is_fixed: bool, count: usize) -> Program {
    let (text, functions) = Default::default();
    let (depth, undefined, nesting, labels) = Default::default();
    let mut generator = Generator {
        catalogue,
        random,
        is_fixed,
        text,
        functions,
        depth,
        floor: RED_ZONE,
        undefined,
        nesting,
        labels,
    };
    let sequences: Vec<_> = (0..count).map(|number| generator.sequence(number)).collect();
    let mut source = format!(".set VECTORS, {}\n.include \"frame.s\"\n", catalogue::vector_size());
    source.extend(sequences.iter().map(|sequence| sequence.source.as_str()));
    source += &format!("sequence{count}: jmp finish\n.data\npool:\n");
    source.extend((0..POOL_WORDS).map(|_| format!(".quad {}\n", generator.value())));
    Program { source, sequences }
}

impl Generator<'_> {
    fn sequence(&mut self, number: usize) -> Sequence {
        self.undefined = 0;
        let start = 8 * self.random.usize(..POOL_WORDS - 1024);
        emit!(self, "sequence{number}: .cfi_startproc");
        emit!(self, "lea rsp, [rip + own_stack]; mov esi, {start}; call begin");
        emit!(self, "lea rsp, [rip + stack]");
        self.block();
        self.block();
        emit!(self, "mov [rip + registers + 32], rsp; lea rsp, [rip + own_stack]; call end");
        emit!(self, "jmp sequence{}; .cfi_endproc", number + 1);
        let undefined = FLAGS.iter().filter(|(flag, _)| self.undefined & flag != 0);
        Sequence {
            undefined_flags: undefined.map(|(_, place)| 1 << place).sum(),
            source: std::mem::take(&mut self.text) + &std::mem::take(&mut self.functions),
        }
    }

    /// A few pieces. They leave `rsp` as it was, and never raise it higher.
    pub fn block(&mut self) {
        self.nesting += 1;
        for _ in 0..self.random.usize(..4) {
            match self.random.u8(..if self.nesting > MAX_NESTING { 10 } else { 16 }) {
                0..6 => self.instruction(),
                6..8 => self.overwrite_some(),
                8..10 => self.implicit_operands(),
                10..12 => self.stack_game(),
                _ => self.control_flow(),
            }
        }
        self.nesting -= 1;
    }

    /// Makes registers or flags dead above this point, which invites the translator to use them.
    fn overwrite_some(&mut self) {
        for _ in 0..self.random.usize(..4) {
            let register = self.register();
            self.overwrite(register);
        }
        if self.random.bool() {
            self.overwrite_flags();
        }
    }

    pub fn overwrite(&mut self, register: Register) {
        emit!(self, "mov {register:?}, {}", self.value());
    }

    pub fn overwrite_flags(&mut self) {
        let register = self.register();
        emit!(self, "cmp {register:?}, {}", self.random.i8(..));
        self.undefined = 0;
    }

    /// What follows reads these flags.
    pub fn need(&mut self, flags: u32) {
        if self.undefined & flags != 0 {
            self.overwrite_flags();
        }
    }

    pub fn instruction(&mut self) {
        let mut instruction = self.catalogue.pick(&mut self.random);
        self.need(instruction.rflags_read());
        let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        let address = has_memory.then(|| self.address(alignment(&instruction)));
        address.iter().for_each(|address| address.apply(&mut instruction));
        let mut encoder = Encoder::new(64);
        // Some pairs have no encoding, such as `ah` with `r8`.
        let Ok(len) = encoder.encode(&instruction, 0) else { return };
        let offsets = encoder.get_constant_offsets();
        let mut parts: Vec<_> =
            encoder.take_buffer().iter().map(|byte| format!(".byte {byte:#x}")).collect();
        let (at, size) = (offsets.displacement_offset(), offsets.displacement_size());
        if let Some(value) = address.and_then(|address| address.relocation(len - at)) {
            parts.splice(at..at + size, [format!(".{size}byte {value}")]);
        }
        emit!(self, "{} # {instruction}", parts.join("; "));
        if !may_leave_flags(&instruction) {
            self.undefined &= !instruction.rflags_modified();
        }
        self.undefined |= instruction.rflags_undefined() & ALL_FLAGS;
    }

    pub fn is_in_function(&self) -> bool {
        self.floor == 0
    }

    /// Any general register but `rsp`.
    pub fn register(&mut self) -> Register {
        self.register_but(&[])
    }

    pub fn register_but(&mut self, taken: &[Register]) -> Register {
        loop {
            let register = Register::RAX + self.random.u32(..16);
            if register != Register::RSP && !taken.contains(&register) {
                return register;
            }
        }
    }

    pub fn label(&mut self) -> String {
        self.labels += 1;
        format!(".L{}", self.labels)
    }

    /// Defines a word that no other piece touches, and returns it as an operand.
    pub fn cell(&mut self, value: &str) -> String {
        let label = self.label();
        emit!(self, ".data; .balign 8; {label}: .quad {value}; .text");
        format!("qword ptr [rip + {label}]")
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *self.random.choice(choices).unwrap()
    }

    fn value(&mut self) -> i64 {
        match self.random.u8(..8) {
            0 => self.pick(&[0, 0, 1, -1, i64::MIN, i64::MAX, 1 << 31, 1 << 32, 0xffff_ffff]),
            1 => self.random.i64(-70..70),
            2 => self.random.u32(..).into(),
            3 => (self.random.f64() * 1000.0).to_bits().cast_signed(),
            _ => self.random.i64(..),
        }
    }
}

pub fn low(register: Register) -> Register {
    if register.is_gpr64() { register.full_register32() } else { register }
}

fn alignment(instruction: &Instruction) -> i64 {
    let is_locked = instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg;
    let size = instruction.memory_size().size();
    if is_locked || size >= 16 || instruction.code() == Code::Cmpxchg8b_m64 { 64 } else { 1 }
}

/// With a count of zero, these change no flag.
fn may_leave_flags(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shr | Shld | Shrd)
}
