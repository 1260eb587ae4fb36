//! Decodes the few VEX and EVEX instructions that yaxpeax-x86 lacks or gets wrong. glibc and
//! OpenSSL use them. They all have one layout: prefix, opcode, ModRM, and at most one more byte.

use crate::Rule;
use crate::operand::{Address, Operand};

const NO_PREFIX: u8 = 0;
const P66: u8 = 1;
const PF2: u8 = 3;

pub struct Decoded {
    /// Without legacy prefixes.
    pub len: usize,
    /// The general register that it writes, if any.
    pub result: Operand,
    pub address: Option<Address>,
}

/// `body` begins after the legacy prefixes. `None` leaves the instruction to yaxpeax-x86.
pub fn decode(body: &[u8]) -> Result<Option<Decoded>, Rule> {
    // VEX and EVEX lay out two bytes alike: inverted R, X and B, then the map; W, then `pp`.
    let (evex, select, details, size, rest) = match *body {
        [0xc5, a, ref rest @ ..] => (false, a & 0x80 | 0x61, a & 0x7f, a >> 2 & 1, rest),
        [0xc4, a, b, ref rest @ ..] => (false, a, b, b >> 2 & 1, rest),
        [0x62, a, b, c, ref rest @ ..] => {
            // APX gives these fixed bits a meaning: they turn `[rsp]` into `[r20]`.
            if a & 0x0c != 0 || b & 0x04 == 0 {
                return Err(Rule::Encoding);
            }
            // The fourth vector length is reserved, but for a rounding mode between registers.
            if c & 0x60 == 0x60 && (c & 0x10 == 0 || !matches!(rest, [_, 0xc0..=0xff, ..])) {
                return Err(Rule::Encoding);
            }
            (true, a & 0xe3, b, c >> 5 & 3, rest)
        }
        _ => return Ok(None),
    };
    let [opcode, modrm, ref tail @ ..] = *rest else { return Ok(None) };
    let (map, pp, w) = (select & 0x1f, details & 3, details & 0x80 != 0);
    let (reg, in_register) = (modrm >> 3 & 7, modrm >= 0xc0);

    let is_defined = match (evex, map, pp, opcode) {
        // Mask registers.
        (false, 1, NO_PREFIX | P66, 0x41 | 0x42 | 0x45..=0x47 | 0x4a) => size == 1 && in_register,
        (false, 1, NO_PREFIX | P66, 0x4b) => size == 1 && in_register && !(w && pp == P66),
        (false, 1, NO_PREFIX | P66, 0x44 | 0x98 | 0x99) => size == 0 && in_register,
        (false, 1, NO_PREFIX | P66, 0x90) => size == 0,
        (false, 1, NO_PREFIX | P66, 0x91) => size == 0 && !in_register,
        (false, 1, NO_PREFIX | P66, 0x92 | 0x93) => size == 0 && in_register && !w,
        (false, 1, PF2, 0x92 | 0x93) | (false, 3, P66, 0x30..=0x33) => size == 0 && in_register,
        // Shifts and rotations by a constant.
        (false, 1, P66, 0x71) => in_register && matches!(reg, 2 | 4 | 6),
        (true, 1, P66, 0x71) => size < 3 && matches!(reg, 2 | 4 | 6),
        (true, 1, P66, 0x72) => size < 3 && matches!((reg, w), (0 | 1 | 4, _) | (2 | 6, false)),
        (true, 1, P66, 0x73) => size < 3 && matches!((reg, w), (3 | 7, _) | (2 | 6, true)),
        // VNNI, IFMA and GFNI.
        (false, 2, P66, 0x50..=0x53 | 0xcf) => !w,
        (false, 2, P66, 0xb4 | 0xb5) | (false, 3, P66, 0xce | 0xcf) => w,
        // `vpclmulqdq` and FMA4.
        (false, 3, P66, 0x44 | 0x5c..=0x5f | 0x68..=0x6f | 0x78..=0x7f) => true,
        // `vcvtusi2sd` from a 64-bit register.
        (true, 1, PF2, 0x7b) if w && in_register && size < 3 => true,
        _ => return Ok(None),
    };
    if !is_defined {
        return Err(Rule::Encoding);
    }

    let (extra, address) = if in_register { (0, None) } else { memory(select, modrm, tail)? };
    let immediate = usize::from(map == 3 || matches!(opcode, 0x71..=0x73));
    let result = match opcode {
        0x93 => Operand::R64(reg | !select >> 7 << 3),
        _ => Operand::Other,
    };
    Ok(Some(Decoded { len: body.len() - tail.len() + extra + immediate, result, address }))
}

/// The bytes that a memory operand takes after its ModRM byte, and its address.
fn memory(select: u8, modrm: u8, tail: &[u8]) -> Result<(usize, Option<Address>), Rule> {
    let has_sib = modrm & 7 == 4;
    let base = if has_sib { *tail.first().ok_or(Rule::Encoding)? } else { modrm };
    let start = usize::from(has_sib);
    let (width, displacement) = match (modrm >> 6, base & 7, &tail[start..]) {
        (0, 5, &[a, b, c, d, ..]) | (2, _, &[a, b, c, d, ..]) => {
            (4, i32::from_le_bytes([a, b, c, d]))
        }
        // EVEX scales this by at most 64, which leaves it well within the stack's reach.
        (1, _, &[byte, ..]) => (1, (byte as i8).into()),
        (0, 0..=4 | 6 | 7, _) => (0, 0),
        _ => return Err(Rule::Encoding),
    };
    let is_stack = has_sib && base & 0x3f == 0x24 && select & 0x60 == 0x60;
    Ok((start + width, Some(if is_stack { Address::Stack(displacement) } else { Address::Other })))
}
