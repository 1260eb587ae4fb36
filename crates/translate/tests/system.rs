//! The system's own libraries translate to images that the verifier accepts.

mod common;

use bulkhead_abi::image::Image;
use bulkhead_translate::Options;
use common::{decode, set, system_library, translated, translated_with};
use iced_x86::Mnemonic;

#[test]
fn stock_libraries_trap_only_on_what_cannot_be_confined() {
    let expected = "xbegin xend xsave xsavec xrstor rdpkru wrpkru incsspq";
    for name in ["libc.so.6", "ld-linux-x86-64.so.2", "libz.so.1", "libm.so.6", "libstdc++.so.6"] {
        for trap in translated(name, &system_library(name)).traps {
            assert!(expected.split(' ').any(|it| it == trap.mnemonic), "{name}: {trap:x?}");
        }
    }
}

#[test]
fn the_same_file_gives_the_same_image() {
    let elf = system_library("libm.so.6");
    assert!(translated("first", &elf) == translated("second", &elf));
}

#[test]
fn padding_keeps_branches_off_32_byte_boundaries() {
    let elf = system_library("libz.so.1");
    let on_boundaries = |pad_branches| {
        let options = Options { pad_branches, ..Options::default() };
        let image = translated_with("libz", &elf, options).image;
        decode(Image::parse(&image).unwrap().code, 0)
            .filter(|it| it.is_jcc_short_or_near() || it.mnemonic() == Mnemonic::Jmp)
            .filter(|it| it.ip() / 32 != it.next_ip() / 32)
            .count()
    };
    let [before, after] = [false, true].map(on_boundaries);
    assert!(before > 100 && after < before / 20, "{before} became {after}");
}

#[test]
fn section_headers_are_not_needed_to_find_the_code() {
    const SECTION_HEADERS: usize = 40;
    let mut elf = system_library("libc.so.6");
    let addresses = |elf: &[u8]| {
        let image = translated("libc", elf).image;
        let entries = common::entries(&Image::parse(&image).unwrap());
        entries.into_iter().map(|(address, _)| address).collect::<Vec<_>>()
    };
    let with = addresses(&elf);
    set(&mut elf, SECTION_HEADERS, 0);
    let without = addresses(&elf);
    assert!(with.len() > 100_000);
    assert_eq!(with.iter().find(|address| without.binary_search(address).is_err()), None);
}
