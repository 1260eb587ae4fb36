//! Whatever the stock bytes are, the verifier accepts their translation.

mod common;

use bulkhead_seeded::{instruction_bytes, random, rounds};
use bulkhead_translate::Options;
use common::{bare_elf, decode, translated, translated_with};

#[test]
fn valid_instructions_of_every_kind() {
    for seed in 0..rounds(20) {
        let mut random = random(seed);
        let mut code = Vec::new();
        while code.len() < 100_000 {
            let bytes = instruction_bytes(&mut random);
            if let Some(instruction) = decode(&bytes, 0).next().filter(|it| !it.is_invalid()) {
                code.extend(&bytes[..instruction.len()]);
            }
        }
        let (name, elf) = (format!("seed {seed}"), bare_elf(&code));
        let checked =
            translated_with(&name, &elf, Options { check_pointers: true, pad_branches: true });
        assert_eq!(translated(&name, &elf).traps, checked.traps, "{name}");
    }
}

#[test]
fn noise() {
    for seed in 0..rounds(200) {
        let mut random = random(seed);
        let mut code = vec![0; random.usize(1..10_000)];
        random.fill(&mut code);
        translated(&format!("seed {seed}"), &bare_elf(&code));
    }
}
