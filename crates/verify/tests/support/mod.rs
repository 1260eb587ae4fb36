//! What the tests share. Each uses only a part.

#![allow(dead_code)]

use bulkhead_abi::layout::PAGE;
use bulkhead_abi::{image, slot};
use bulkhead_verify::{Rule, verify};
use std::ops::Range;
use std::process::Command;

pub const TEXT: Range<u32> = 0x1000..0x2000;
pub const CODE_START: u32 = 0x5000;

/// Assembles Intel syntax, in which slots have their names and sequences have macros.
pub fn assemble(source: &str) -> Vec<u8> {
    let slots = [
        ("WINDOW", slot::WINDOW),
        ("POINTER", slot::POINTER),
        ("TARGET", slot::TARGET),
        ("TABLE", slot::TABLE),
        ("CODE", slot::CODE),
        ("THREAD", slot::THREAD),
        ("CANARY", slot::CANARY),
        ("SYSCALL", slot::SYSCALL),
        ("RETURN", slot::RETURN),
        ("CALLBACK", slot::CALLBACK),
        ("HAS_SAVED_MXCSR", slot::HAS_SAVED_MXCSR),
        ("SAVED_MXCSR", slot::SAVED_MXCSR),
        ("PRIVATE", slot::PRIVATE),
    ];
    let names = slots.map(|(name, offset)| format!(".set {name}, {offset}\n")).concat();
    let text = format!(
        r".intel_syntax noprefix
        {names}
        .macro index r, e
            mov \e, \e; add \r, fs:[TABLE]
        .endm
        .macro lookup r, e
            mov \e, \e; add \r, fs:[TABLE]; add \e, [\r*4]; add \r, fs:[CODE]
        .endm
        .macro unless_saved label
            cmp byte ptr fs:[HAS_SAVED_MXCSR], 0; jne \label
        .endm
        .macro save
            stmxcsr fs:[SAVED_MXCSR]; mov byte ptr fs:[HAS_SAVED_MXCSR], 1
        .endm
        {source}
        "
    );
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("case.s"), text).unwrap();
    for (tool, arguments) in
        [("as", &["case.s", "-o", "case"][..]), ("objcopy", &["-Obinary", "-j.text", "case"])]
    {
        let output = Command::new(tool).args(arguments).current_dir(&directory).output();
        let output = output.expect("these tests need binutils");
        assert!(output.status.success(), "{source}: {}", String::from_utf8_lossy(&output.stderr));
    }
    std::fs::read(directory.path().join("case")).unwrap()
}

/// An image whose table has `entries`, as offsets in the code.
pub fn image(code: &[u8], entries: &[u32]) -> Vec<u8> {
    image::build(TEXT, CODE_START, code, (TEXT.start..).zip(entries.iter().copied()))
}

/// The rule that an image breaks, and where, counted from the start of the code.
pub fn verdict(image: &[u8]) -> Result<(), (Rule, usize)> {
    verify(image).map(drop).map_err(|error| (error.rule, error.offset - PAGE as usize))
}
