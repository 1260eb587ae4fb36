//! The seed, length and raw material of every seeded test. `docs/testing.md` lists those tests.

pub use fastrand::Rng;

/// `usual` times `BULKHEAD_FUZZ_SCALE`.
pub fn rounds(usual: usize) -> usize {
    usual * setting("BULKHEAD_FUZZ_SCALE", 1) as usize
}

/// One of the many streams that `BULKHEAD_FUZZ_SEED` selects.
pub fn random(stream: usize) -> Rng {
    // Scrambled, so that neighbouring seeds share no stream.
    let start = Rng::with_seed(setting("BULKHEAD_FUZZ_SEED", 0)).u64(..);
    Rng::with_seed(start.wrapping_add(stream as u64))
}

/// Random bytes, led so that they reach every prefix and opcode map of x86-64.
pub fn instruction_bytes(random: &mut Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    while random.u8(..3) == 0 {
        bytes.extend(random.choice(*b"\x66\x66\xf2\xf3\xf0\x67\x64\x65\x2e\x3e"));
    }
    let [a, b, c] = [random.u8(..), random.u8(..), random.u8(..)];
    // Most vector instructions need the second source's field unused.
    let b = if random.bool() { b | 0x78 } else { b };
    // Many take no mask, no broadcast and no rounding.
    let c = if random.bool() { c & 0x60 | 0x08 } else { c };
    let rex = random.bool().then_some(0x40 | a & 15).into_iter();
    match random.u8(..8) {
        0 | 1 => bytes.extend(rex),
        2 | 3 => bytes.extend(rex.chain([0x0f])),
        4 => bytes.extend(rex.chain([0x0f, 0x38 | b & 2])),
        5 => bytes.extend([0xc4, a & 0xe3, b]),
        _ => bytes.extend([0x62, a & 0xf3, b | 4, c]),
    }
    bytes.push(random.u8(..));
    // Operands that name `rsp`, and small numbers, are common in real code.
    bytes.extend((0..12).map(|_| match random.u8(..8) {
        0 => [0x24, 0x25, 0xc4, 0xe4, 0xec, 0x64][random.usize(..6)],
        1 | 2 => 0,
        _ => random.u8(..),
    }));
    bytes
}

/// A copy with a few aligned numbers changed, and perhaps cut short.
pub fn corrupt(original: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..8) {
        let edges = [0, 1, u64::MAX, 1 << 63, u32::MAX.into(), bytes.len() as u64];
        let value = if random.bool() { random.choice(edges).unwrap() } else { random.u64(..) };
        let width = 1 << random.usize(..4);
        let at = random.usize(..bytes.len() / width) * width;
        bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    if random.u8(..10) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
    bytes
}

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, parse)
}
