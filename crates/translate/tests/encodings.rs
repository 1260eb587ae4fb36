//! Whatever the stock bytes are, the verifier accepts their translation.

mod common;

use bulkhead_translate::Options;
use common::{bare_elf, decode, translated, translated_with};
use fastrand::Rng;

/// `BULKHEAD_FUZZ_SCALE` makes the tests that many times longer.
fn rounds(usual: u64) -> std::ops::Range<u64> {
    0..usual * std::env::var("BULKHEAD_FUZZ_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// Random bytes, led so that they reach every prefix and opcode map.
fn candidate(random: &mut Rng) -> Vec<u8> {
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

#[test]
fn valid_instructions_of_every_kind() {
    for seed in rounds(20) {
        let mut random = Rng::with_seed(seed);
        let mut code = Vec::new();
        while code.len() < 100_000 {
            let bytes = candidate(&mut random);
            if let Some(instruction) = decode(&bytes, 0).next().filter(|it| !it.is_invalid()) {
                code.extend(&bytes[..instruction.len()]);
            }
        }
        let (name, elf) = (format!("seed {seed}"), bare_elf(&code));
        let checked = translated_with(&name, &elf, Options { check_pointers: true });
        assert_eq!(translated(&name, &elf).traps, checked.traps, "{name}");
    }
}

#[test]
fn noise() {
    for seed in rounds(200) {
        let mut random = Rng::with_seed(seed);
        let mut code = vec![0; random.usize(1..10_000)];
        random.fill(&mut code);
        translated(&format!("seed {seed}"), &bare_elf(&code));
    }
}
