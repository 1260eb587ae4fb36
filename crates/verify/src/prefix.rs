//! Reads prefixes from the raw bytes. The decoder forgets repeated and overridden ones, and
//! processors do not agree on which of those wins.

use crate::Rule;

pub const OPERAND_SIZE: u8 = 1 << 0;
pub const ADDR32: u8 = 1 << 1;
pub const LOCK: u8 = 1 << 2;
/// `f2` or `f3`.
pub const REPEAT: u8 = 1 << 3;
pub const FS: u8 = 1 << 4;
pub const GS: u8 = 1 << 5;
/// `cs`, `ds`, `es` or `ss`.
pub const FLAT_SEGMENT: u8 = 1 << 6;
/// More than one `66`, as assemblers pad their long no-ops.
pub const PADDING: u8 = 1 << 7;

/// The pair that puts an operand in the window.
pub const WINDOWED: u8 = GS | ADDR32;
const SEGMENTS: u8 = FS | GS | FLAT_SEGMENT;

/// The legacy prefixes of one instruction.
#[derive(Clone, Copy)]
pub struct Prefixes(u8);

impl Prefixes {
    /// Splits off the prefixes, REX included.
    pub fn split(bytes: &[u8]) -> Result<(Self, &[u8]), Rule> {
        let mut seen = 0;
        let mut rest = bytes;
        while let [byte, tail @ ..] = rest
            && let Some((prefix, rivals)) = legacy(*byte)
        {
            if seen & rivals != 0 {
                return Err(Rule::Prefix);
            }
            seen |= if seen & prefix != 0 { PADDING } else { prefix };
            rest = tail;
        }
        let mut suits_vex = seen & (OPERAND_SIZE | REPEAT | LOCK) == 0;
        if let [0x40..=0x4f, tail @ ..] = rest {
            (rest, suits_vex) = (tail, false);
        }
        match *rest {
            // REX counts only directly before the opcode.
            [byte, ..] if byte & 0xf0 == 0x40 || legacy(byte).is_some() => Err(Rule::Prefix),
            [0xc4 | 0xc5 | 0x62, ..] if !suits_vex => Err(Rule::Prefix),
            _ => Ok((Self(seen), rest)),
        }
    }

    pub fn has(self, all: u8) -> bool {
        self.0 & all == all
    }

    pub fn has_any(self, any: u8) -> bool {
        self.0 & any != 0
    }

    pub fn allow_only(self, allowed: u8) -> Result<(), Rule> {
        if self.has_any(!allowed) { Err(Rule::Prefix) } else { Ok(()) }
    }
}

/// The prefix that a byte is, and those that it cannot stand with.
fn legacy(byte: u8) -> Option<(u8, u8)> {
    Some(match byte {
        0x66 => (OPERAND_SIZE, 0),
        0x67 => (ADDR32, ADDR32),
        0xf0 => (LOCK, LOCK),
        0xf2 | 0xf3 => (REPEAT, REPEAT),
        0x64 => (FS, SEGMENTS),
        0x65 => (GS, SEGMENTS),
        0x26 | 0x2e | 0x36 | 0x3e => (FLAT_SEGMENT, SEGMENTS),
        _ => return None,
    })
}
