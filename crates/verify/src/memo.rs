//! Remembers accepted instructions. Code repeats itself, and decoding is most of the cost.
//!
//! A verdict is reused only if all the bytes that settled it are the same. The rest is a guess at
//! how many bytes to compare, and a wrong guess costs only time.

use crate::Rule;
use crate::instruction::{self, Instruction, Role};

const GUESSES: usize = 1 << 15;
const VERDICTS: usize = 1 << 14;

pub struct Memo {
    /// The shape last seen, by a hash of an instruction's first bytes.
    guesses: Vec<Shape>,
    /// Zero where there is no verdict yet.
    keys: Vec<u128>,
    verdicts: Vec<Instruction>,
}

impl Memo {
    pub fn new() -> Self {
        let unused = Instruction { len: 1, settled_by: 1, role: Role::Plain, probes: false };
        Self {
            guesses: vec![Shape::of(unused); GUESSES],
            keys: vec![0; VERDICTS],
            verdicts: vec![unused; VERDICTS],
        }
    }

    /// What [`instruction::check`] says, and the length again. This copy is known sooner, which
    /// lets the processor start on the next instruction.
    #[inline]
    pub fn check(&mut self, code: &[u8]) -> Result<(&Instruction, usize), Rule> {
        if let Some(bytes) = code.first_chunk().map(|bytes| u128::from_le_bytes(*bytes)) {
            let shape = self.guesses[guess_place(bytes)];
            let key = shape.key(bytes);
            if self.keys[place(key)] == key {
                return Ok((&self.verdicts[place(key)], shape.len()));
            }
        }
        self.learn(code).map(|verdict| (verdict, verdict.len.into()))
    }

    #[cold]
    fn learn(&mut self, code: &[u8]) -> Result<&Instruction, Rule> {
        let verdict = instruction::check(code)?;
        let bytes = u128::from_le_bytes(match code.first_chunk() {
            Some(bytes) => *bytes,
            None => std::array::from_fn(|index| code.get(index).copied().unwrap_or(0)),
        });
        let shape = Shape::of(verdict);
        let key = shape.key(bytes);
        self.guesses[guess_place(bytes)] = shape;
        self.keys[place(key)] = key;
        self.verdicts[place(key)] = verdict;
        Ok(&self.verdicts[place(key)])
    }
}

/// An instruction's `settled_by` and `len`, in four bits each. It is never zero.
#[derive(Clone, Copy)]
struct Shape(u8);

impl Shape {
    fn of(instruction: Instruction) -> Self {
        Self(instruction.settled_by << 4 | instruction.len)
    }

    fn len(self) -> usize {
        (self.0 & 15).into()
    }

    /// The bytes that settle an instruction of this shape, and in the last byte the shape itself.
    fn key(self, bytes: u128) -> u128 {
        bytes & !(u128::MAX << (8 * (self.0 >> 4))) | u128::from(self.0) << 120
    }
}

fn guess_place(bytes: u128) -> usize {
    hash(head(bytes as u64)) % GUESSES
}

fn place(key: u128) -> usize {
    hash(key as u64 ^ ((key >> 64) as u64)) % VERDICTS
}

fn hash(value: u64) -> usize {
    (value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 49) as usize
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
