//! Seeded mutation of a valid contract.

use crate::{LIBZ, promises};
use bulkhead_seeded::{random, rounds};

/// Whether it compiled. Either way, nothing may panic.
fn survives(text: &str) -> bool {
    let result = bulkhead_contract::compile(text, "fuzz.contract");
    match &result {
        Ok(contract) => promises::check(contract),
        Err(error) => {
            let report = error.to_string();
            assert!(report.contains("fuzz.contract:") && report.contains("help: "), "{report}");
            assert!(!report.contains(|c: char| c.is_control() && c != '\n'), "{report:?}");
        }
    }
    result.is_ok()
}

#[test]
fn swapped_words_never_give_tables_that_break_a_promise() {
    let code: Vec<_> = LIBZ.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n");
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let pieces: Vec<_> = code.as_bytes().chunk_by(|a, b| in_word(a) && in_word(b)).collect();
    let words: Vec<_> = (0..pieces.len()).filter(|index| in_word(&pieces[*index][0])).collect();
    let extra = ["result", "double", "void", "0", "*destLen", "old(*dictLength)", "strm->adler"];
    let mut random = random(1);
    let mut accepted = 0;
    for _ in 0..rounds(6000) {
        let mut mutant = pieces.clone();
        for _ in 0..random.usize(1..3) {
            let target = random.usize(..words.len());
            let nearby = random.usize(target.saturating_sub(20)..words.len().min(target + 20));
            mutant[words[target]] = match random.u8(..6) {
                0 => b"",
                1 => extra[random.usize(..extra.len())].as_bytes(),
                2 => pieces[random.usize(..pieces.len())],
                _ => pieces[words[nearby]],
            };
        }
        accepted += usize::from(survives(str::from_utf8(&mutant.concat()).unwrap()));
    }
    assert!(accepted > 200, "only {accepted} mutants were accepted");
}

#[test]
fn noise_gives_a_printable_report() {
    let noise: Vec<_> =
        "[](){};,:?*/\"#-<0x9\n\r\t \0\x1b\u{9b}é漢\u{301}\u{feff}".chars().collect();
    let mut random = random(2);
    let mut refused = 0;
    for _ in 0..rounds(3000) {
        let mut text: Vec<char> = LIBZ.chars().collect();
        let start = random.usize(..text.len());
        let end = if random.u8(..8) == 0 { text.len() } else { start + random.usize(..2) };
        let count = if random.u8(..10) == 0 { 300 } else { random.usize(..4) };
        text.splice(start..end, (0..count).map(|_| noise[random.usize(..noise.len())]));
        refused += usize::from(!survives(&String::from_iter(text)));
    }
    assert!(refused > 1000, "only {refused} mutants were refused");
}
