//! Sources of candidate instructions. Each candidate is followed by enough bytes to complete it.

use bulkhead_abi::slot;

type Sink<'a> = &'a mut dyn FnMut(&[u8]);

const MAPS: [&[u8]; 4] = [&[], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]];
const PREFIXES: [u8; 11] = [0x66, 0x67, 0xf0, 0xf2, 0xf3, 0x64, 0x65, 0x26, 0x2e, 0x36, 0x3e];
const WINDOWED: &[u8] = &[0x65, 0x67];

/// ModRM bytes with an empty `reg` field, and what follows them.
const MEMORY_FORMS: [&[u8]; 10] = [
    &[0x00],                                     // [rax]
    &[0x05, 0x10, 0, 0, 0],                      // [rip+16]
    &[0x04, 0x24],                               // [rsp]
    &[0x44, 0x24, 0x80],                         // [rsp-128], which EVEX scales
    &[0x84, 0x24, 0, 0, 1, 0],                   // [rsp+64K]
    &[0x84, 0x24, 0, 0, 0, 0x40],                // [rsp+1G], which is 0 if scaled by mistake
    &[0x04, 0x0c],                               // [rsp+rcx]
    &[0x04, 0x85, 0, 0, 0, 0],                   // [rax*4]
    &[0x04, 0x25, slot::POINTER as u8, 0, 0, 0], // [POINTER]
    &[0x04, 0x25, slot::TARGET as u8, 0, 0, 0],  // [TARGET]
];

/// Tries `head` with every opcode, every `reg` field, each memory form and each of `registers`.
fn operands(head: &[&[u8]], forms: &[&[u8]], registers: &[u8], sink: Sink) {
    let head = head.concat();
    let registers = registers.iter().map(|register| vec![0xc0 | register]);
    for form in forms.iter().map(|form| form.to_vec()).chain(registers) {
        let mut bytes = [&head[..], &[0], &form, &[0xf0; 1], &[0xff; 12]].concat();
        for opcode in 0..=255 {
            for reg in 0..8 {
                bytes[head.len()] = opcode;
                bytes[head.len() + 1] = form[0] | reg << 3;
                sink(&bytes);
            }
        }
    }
}

pub fn legacy(sink: Sink) {
    let selectors: [&[u8]; 8] =
        [&[], &[0x66], &[0xf2], &[0xf3], &[0xf0], &[0x66, 0xf2], &[0xf3, 0x66], &[0x66, 0xf3]];
    let segments: [&[u8]; 7] = [&[], WINDOWED, &[0x67, 0x65], &[0x65], &[0x67], &[0x64], &[0x2e]];
    let rexes: [&[u8]; 7] = [&[], &[0x40], &[0x41], &[0x42], &[0x44], &[0x48], &[0x4f]];
    for selector in selectors {
        for segment in segments {
            for rex in rexes {
                for map in MAPS {
                    let registers =
                        if segment.is_empty() { &[0, 1, 2, 3, 4, 5, 6, 7][..] } else { &[4] };
                    operands(&[segment, selector, rex, map], &MEMORY_FORMS, registers, sink);
                }
            }
        }
    }
}

/// The inverted `vvvv` field: unused or register 0, and register 4.
const VVVV: [u8; 2] = [0x78, 0x58];

pub fn vex(sink: Sink) {
    let forms = &MEMORY_FORMS[..7];
    for segment in [&[], WINDOWED] {
        for last in (0..8).flat_map(|l_pp| VVVV.map(|vvvv| vvvv | l_pp)) {
            for high in [0, 0x80] {
                operands(&[segment, &[0xc5, high | last]], forms, &[0, 4], sink);
                for rxb in [0xe0, 0xc0, 0xa0, 0x60] {
                    for map in 1..=3 {
                        operands(&[segment, &[0xc4, rxb | map, high | last]], forms, &[0, 4], sink);
                    }
                }
            }
        }
    }
}

pub fn evex(sink: Sink) {
    // Each length, then masking, zeroing, broadcast or rounding, and V'.
    const P2: [u8; 11] = [0x08, 0x28, 0x48, 0x68, 0x09, 0x49, 0xc9, 0xe9, 0x58, 0x78, 0x40];
    for (segment, forms) in [(&[][..], &MEMORY_FORMS[3..6]), (WINDOWED, &MEMORY_FORMS[6..7])] {
        for p0 in (1..=3).flat_map(|map| [0xf0, 0xe0, 0xd0, 0xb0].map(|rxbr| rxbr | map)) {
            for p1 in (0..4).flat_map(|pp| [0x7c, 0xfc].map(|w_vvvv| w_vvvv | pp)) {
                for p2 in P2 {
                    operands(&[segment, &[0x62, p0, p1, p2]], forms, &[4], sink);
                }
            }
        }
    }
}

/// Random bytes, steered towards prefixes, escapes and operands that stand a chance.
pub fn random(count: usize, sink: Sink) {
    let mut random = bulkhead_seeded::random(0);
    let mut bytes = Vec::new();
    for _ in 0..count {
        bytes.clear();
        if random.bool() {
            bytes.extend(WINDOWED);
        }
        while random.u8(..3) == 0 {
            let prefix = PREFIXES[random.usize(..PREFIXES.len())];
            bytes.insert(random.usize(..=bytes.len()), prefix);
        }
        let [a, b, c, opcode, reg, ..] = random.u64(..).to_le_bytes();
        let b = if random.bool() { b | 0x78 } else { b };
        match random.u8(..8) {
            0 => bytes.extend([0xc5, b]),
            1 => bytes.extend([0xc4, a & 0xe3, b]),
            2 => bytes.extend([0x62, a & 0xf3, b | 4, c]),
            3 => bytes.extend([[0x62, 0xc4][usize::from(reg & 1)], a, b]),
            _ => {
                bytes.extend(random.bool().then_some(0x40 | a & 15));
                bytes.extend(MAPS[usize::from(c % 4)]);
            }
        }
        bytes.push(opcode);
        if random.bool() {
            let form = MEMORY_FORMS[random.usize(..MEMORY_FORMS.len())];
            bytes.push(form[0] | reg & 0x38);
            bytes.extend(&form[1..]);
        }
        bytes.extend(random.u128(..).to_le_bytes());
        sink(&bytes);
    }
}
