//! Damaged and hostile input gets an error, never a panic.

mod common;

use bulkhead_elf::{Elf, ElfFile, Error, Exports, Search, stand_in};
use bulkhead_seeded::{corrupt, random, rounds};
use common::{Workshop, stdout};
use std::fs;
use std::process::Command;

fn sample(flags: &str) -> Vec<u8> {
    let shop = Workshop::new();
    shop.write("versions", "A { one; }; B { two; } A;");
    let flags = format!("-s -Wl,-z,noseparate-code,--version-script,versions,-rpath,/x {flags}");
    fs::read(shop.library("libsample.so", "void one(void) {} void two(void) {}", &flags)).unwrap()
}

/// Does all that the command does with a library.
fn digest(bytes: &[u8]) -> Result<(), Error> {
    let elf = Elf::parse(bytes)?;
    elf.build_id();
    elf.links()?;
    let exports = Exports::read(&elf)?;
    exports.table();
    let written = stand_in("libsample.so".as_ref(), &exports, b"plan");
    Elf::parse(&written).and_then(|elf| elf.links()).expect("a stand-in is always sound");
    Ok(())
}

#[test]
fn corrupt_libraries_never_panic() {
    let mut rng = random(1);
    for original in ["gnu", "sysv"].map(|style| sample(&format!("-Wl,--hash-style={style}"))) {
        let total = rounds(20_000);
        let accepted = (0..total).filter(|_| digest(&corrupt(&original, &mut rng)).is_ok()).count();
        assert!((total / 10..total * 9 / 10).contains(&accepted), "{accepted} of {total}");
    }
}

#[test]
fn a_corrupt_loader_cache_never_hides_a_default_library() {
    let (shop, mut rng) = (Workshop::new(), random(2));
    let original = fs::read("/etc/ld.so.cache").unwrap();
    for _ in 0..rounds(200) {
        let mut bytes = corrupt(&original, &mut rng);
        let header = bytes.len().min(96);
        bytes.splice(..header, corrupt(&original[..96], &mut rng));
        let search = Search::new("".as_ref(), &shop.write("cache", bytes));
        assert!(!matches!(search.find("libc.so.6".as_ref(), &[]), Ok(None)));
    }
}

#[test]
fn each_kind_of_bad_file_is_named() {
    let original = sample("");
    let with = |offset: usize, value| {
        let mut bytes = original.clone();
        bytes[offset] = value;
        bytes
    };
    for (bytes, expected) in [
        (Vec::new(), "not an ELF file"),
        (b"INPUT(-lz)".to_vec(), "not an ELF file"),
        (with(4, 1), "not a 64-bit"),
        (with(5, 2), "little-endian"),
        (with(18, 183), "machine 183"),
        (with(16, 1), "neither a program nor a shared library"),
        (original[..30].to_vec(), "header is cut short"),
        (original[..100].to_vec(), "program headers lie outside"),
        (original[..1000].to_vec(), "runs past the end"),
    ] {
        let message = digest(&bytes).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn section_headers_are_not_needed() {
    let mut bytes = sample("");
    bytes[0x28..0x30].fill(0xff);
    bytes[0x3a..0x40].fill(0xff);
    assert_eq!(Exports::read(&Elf::parse(&bytes).unwrap()).unwrap().table().len(), 2);
}

#[test]
fn reserved_and_overlong_names_are_refused() {
    let shop = Workshop::new();
    for (name, expected) in
        [("bulkhead_call".to_owned(), "reserves"), ("x".repeat(70_000), "64 KiB")]
    {
        let bytes =
            fs::read(shop.library("lib.so", &format!("void {name}(void) {{}}"), "")).unwrap();
        assert!(digest(&bytes).unwrap_err().to_string().contains(expected));
    }
}

#[test]
fn a_fifo_is_refused_without_waiting() {
    let shop = Workshop::new();
    stdout(Command::new("mkfifo").arg(shop.path("fifo")));
    assert!(matches!(ElfFile::open(&shop.path("fifo")).err().unwrap().error, Error::NotRegular));
}
