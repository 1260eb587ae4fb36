//! Bad files get an error, and odd ones an image.

mod common;

use bulkhead_translate::{Error, translate};
use common::{bare_elf, check, set, system_library, translated};

const RET: &[u8] = &[0xc3];

fn with(offset: usize, value: u64) -> Vec<u8> {
    let mut elf = bare_elf(RET);
    set(&mut elf, offset, value);
    elf
}

#[test]
fn other_kinds_of_file_are_named_as_such() {
    let (relocatable, arm) = (with(16, 1 | 62 << 16 | 1 << 32), with(16, 3 | 183 << 16 | 1 << 32));
    for file in [&b""[..], b"#!/bin/sh\n", b"\x7fELF\x01\x01\x01", &relocatable, &arm] {
        assert_eq!(translate(file), Err(Error::Unsupported));
    }
}

#[test]
fn truncated_files_are_damaged() {
    let elf = system_library("libz.so.1");
    for length in (6..elf.len()).step_by(997).chain([elf.len() - 1]) {
        assert!(matches!(translate(&elf[..length]), Err(Error::Damaged(_))), "{length} bytes");
    }
}

#[test]
fn impossible_segments_are_refused() {
    for (offset, value) in [(32, 0), (32, u64::MAX), (72, u64::MAX), (96, 1 << 40), (104, 0)] {
        assert!(matches!(translate(&with(offset, value)), Err(Error::Damaged(_))), "at {offset}");
    }
    for (offset, value) in [(80, 1 << 31), (80, u64::MAX), (104, u64::MAX)] {
        assert!(matches!(translate(&with(offset, value)), Err(Error::TooLarge(_))), "at {offset}");
    }
}

#[test]
fn a_small_file_cannot_ask_for_a_huge_table() {
    let mut elf = with(54, 56 | 2 << 16);
    elf.copy_within(64..120, 120);
    assert!(matches!(translate(&elf), Err(Error::Damaged(_))));
    set(&mut elf, 136, 1 << 20);
    translated("near", &elf);
    set(&mut elf, 136, 100 << 20);
    assert!(matches!(translate(&elf), Err(Error::TooLarge(_))));
}

#[test]
fn a_file_with_no_code_gets_an_empty_table() {
    for address in [0, 0x1000] {
        let mut elf = with(64, 1 | 4 << 32);
        set(&mut elf, 80, address);
        let image = translated("data", &elf).image;
        assert_eq!(common::entries(&bulkhead_abi::image::Image::parse(&image).unwrap()), []);
    }
}

#[test]
fn corrupted_files_give_an_error_or_a_valid_image() {
    let stock = system_library("libz.so.1");
    let mut random = bulkhead_seeded::random(0);
    let mut refused = 0;
    let rounds = bulkhead_seeded::rounds(200);
    for round in 0..rounds {
        let mut elf = stock.clone();
        // The headers, the metadata before the code, what follows the code, and anywhere.
        let places = [0..600, 0..0x3000, elf.len() - 0x4000..elf.len() - 8, 0..elf.len() - 8];
        for _ in 0..1 << (round % 7) {
            let value = [u64::MAX, random.u64(..), random.u64(..0x20000)][random.usize(..3)];
            set(&mut elf, random.usize(places[round % 4].clone()) & !3, value);
        }
        match translate(&elf) {
            Ok(translation) => check(&format!("round {round}"), &translation),
            Err(_) => refused += 1,
        }
    }
    assert!((1..rounds / 2).contains(&refused), "{refused} were refused");
}
