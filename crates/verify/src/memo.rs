//! Remembers accepted instructions. Code repeats itself, and decoding is most of the cost.
//!
//! A verdict is reused only if all the bytes that settled it are the same. Where to look for it is
//! a hint or a guess, and a wrong one costs only time.

use crate::Rule;
use crate::instruction::{self, Instruction, Role};

const UNUSED: Instruction = Instruction { len: 1, settled_by: 1, role: Role::Plain, probes: false };
const GUESSES: usize = 1 << 15;

/// Masks for the first 0 to 15 bytes. Looking one up is faster than a 128-bit shift.
static FIRST_BYTES: [u128; 16] = {
    let (mut masks, mut len) = ([0; 16], 1);
    while len < 16 {
        masks[len] = masks[len - 1] << 8 | 0xff;
        len += 1;
    }
    masks
};

pub struct Memo {
    /// The shape last seen, by a hash of an instruction's first bytes.
    guesses: Vec<Shape>,
    /// Zero where there is no verdict yet.
    keys: Vec<u128>,
    verdicts: Vec<Instruction>,
}

impl Memo {
    pub fn new(code_len: usize) -> Self {
        let places = (code_len / 64).next_power_of_two().min(1 << 16);
        Self {
            guesses: vec![Shape::of(UNUSED); GUESSES],
            keys: vec![0; places],
            verdicts: vec![UNUSED; places],
        }
    }

    pub fn places(&self) -> usize {
        self.keys.len()
    }

    /// What [`instruction::check`] says, and its key: the same for instructions that share it.
    #[inline(always)]
    pub fn check(&mut self, code: &[u8], hint: Option<u16>) -> Result<(&Instruction, u128), Rule> {
        if let Some(bytes) = code.first_chunk().map(|bytes| u128::from_le_bytes(*bytes)) {
            let place = self.place(hint, || self.guesses[guess_place(bytes)].key(bytes));
            let key = self.keys[place];
            if key != 0 && Shape((key >> 120) as u8).key(bytes) == key {
                return Ok((&self.verdicts[place], key));
            }
        }
        self.learn(code, hint)
    }

    #[inline(always)]
    fn place(&self, hint: Option<u16>, key: impl FnOnce() -> u128) -> usize {
        let fold = |key: u128| hash(key as u64 ^ (key >> 64) as u64);
        hint.map_or_else(|| fold(key()), usize::from) & (self.places() - 1)
    }

    #[cold]
    fn learn(&mut self, code: &[u8], hint: Option<u16>) -> Result<(&Instruction, u128), Rule> {
        let verdict = instruction::check(code)?;
        let bytes = u128::from_le_bytes(match code.first_chunk() {
            Some(bytes) => *bytes,
            None => std::array::from_fn(|index| code.get(index).copied().unwrap_or(0)),
        });
        let shape = Shape::of(verdict);
        let key = shape.key(bytes);
        let place = self.place(hint, || key);
        self.guesses[guess_place(bytes)] = shape;
        (self.keys[place], self.verdicts[place]) = (key, verdict);
        Ok((&self.verdicts[place], key))
    }
}

/// An instruction's `settled_by` and `len`, in four bits each. It is never zero.
#[derive(Clone, Copy)]
struct Shape(u8);

impl Shape {
    fn of(instruction: Instruction) -> Self {
        Self(instruction.settled_by << 4 | instruction.len)
    }

    /// The bytes that settle an instruction of this shape, and in the last byte the shape itself.
    fn key(self, bytes: u128) -> u128 {
        bytes & FIRST_BYTES[usize::from(self.0 >> 4)] | u128::from(self.0) << 120
    }
}

fn guess_place(bytes: u128) -> usize {
    hash(head(bytes as u64)) % GUESSES
}

fn hash(value: u64) -> usize {
    (value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize
}

/// The bytes that usually decide the length: prefixes, an opcode, and ModRM but for its `reg`.
fn head(bytes: u64) -> u64 {
    const EACH: u64 = u64::MAX / 0xff;
    // For a byte below 0x80, the sum's top bit says whether it differs from the value.
    let differs = |mask: u64, value: u64| ((bytes & (mask * EACH)) ^ (value * EACH)) + 0x7f * EACH;
    // `64` to `67`, REX and `0f` come before the opcode.
    let is_opcode = (differs(0x7c, 0x64) & differs(0x70, 0x40) & differs(0x7f, 0x0f)) | bytes;
    let is_opcode = is_opcode & (0x80 * EACH);
    let through_opcode = is_opcode ^ is_opcode.wrapping_sub(1);
    bytes & (through_opcode | ((through_opcode << 8) & (0xc7 * EACH)))
}
