//! Each `cases/NAME.s` is assembled, translated, verified and compared with `cases/NAME.snap`.
//! `BULKHEAD_UPDATE_SNAPSHOTS=1` rewrites those files.

mod common;

use bulkhead_abi::image::{FILL, Image};
use bulkhead_translate::Options;
use common::{decode, entries, text_of, translated_with};
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

/// Fixes every address, so that the snapshots do not depend on the linker's habits.
const SCRIPT: &str =
    "PHDRS { constants PT_LOAD FLAGS(4); data PT_LOAD FLAGS(6); text PT_LOAD FLAGS(5);
                              dynamic PT_DYNAMIC; frames PT_GNU_EH_FRAME; }
SECTIONS {
  . = 0x800; .rodata : { *(.rodata) LONG(0) } :constants
  . = 0x1200; .got : { *(.got .got.plt) LONG(0) } :data
  . = 0x1400; .dynamic : { *(.dynamic) } :data :dynamic
  .eh_frame_hdr : { *(.eh_frame_hdr) } :data :frames
  .rela.dyn : { *(.rela.*) } :data
  .eh_frame : { *(.eh_frame) } :data
  . = 0x4000; .text : { *(.text) } :text
}";

fn assemble(source: &Path) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let (script, output) = (directory.path().join("script"), directory.path().join("out"));
    std::fs::write(&script, SCRIPT).unwrap();
    let is_fixed = source.file_stem().unwrap() == "fixed";
    let status = Command::new("cc")
        .args(["-nostdlib", "-Wl,--build-id=none,--eh-frame-hdr,-e,0,-z,notext"])
        .args([if is_fixed { "-no-pie" } else { "-shared" }, "-T"])
        .args([&script, source])
        .arg("-o")
        .arg(&output)
        .status();
    assert!(status.expect("these tests need cc").success());
    std::fs::read(output).unwrap()
}

fn stock_text(elf: &[u8], address: u32) -> String {
    use object::{Object, ObjectSegment};
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(elf).unwrap();
    let text = file.segments().last().unwrap();
    let bytes = &text.data().unwrap()[(u64::from(address) - text.address()) as usize..];
    text_of(&decode(bytes, address.into()).next().unwrap())
}

/// Stock instructions stand at the margin, each above its translation.
fn listing(name: &str, elf: &[u8]) -> String {
    let options = Options {
        check_pointers: name.ends_with("/checked.s"),
        pad_branches: name.ends_with("/padded.s"),
    };
    let translation = translated_with(name, elf, options);
    let image = Image::parse(&translation.image).unwrap();
    let used = image.code.iter().rposition(|byte| *byte != FILL).unwrap() + 1;
    let mut entries = entries(&image).into_iter().peekable();
    let mut text = String::new();
    for instruction in decode(&image.code[..used], image.header.code_start.into()) {
        let offset = instruction.ip32() - image.header.code_start;
        while let Some((address, _)) = entries.next_if(|(_, start)| *start == offset) {
            writeln!(text, "{address:x} {}", stock_text(elf, address)).unwrap();
        }
        writeln!(text, "    {:x}    {}", instruction.ip(), text_of(&instruction)).unwrap();
    }
    for (case, entry) in (image.header.cases_start()..).zip(image.cases) {
        if *entry != [0; 4] {
            writeln!(text, "case {case:x} leads to {:x}", case + u32::from_le_bytes(*entry))
                .unwrap();
        }
    }
    for trap in translation.traps {
        writeln!(text, "trap at {:x}: {}", trap.address, trap.mnemonic).unwrap();
    }
    text
}

#[test]
fn cases_match_their_snapshots() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let sources: Vec<_> = paths.filter(|path| path.extension().unwrap() == "s").collect();
    assert!(!sources.is_empty());
    for source in sources {
        let name = source.display().to_string();
        let (actual, snapshot) =
            (listing(&name, &assemble(&source)), source.with_extension("snap"));
        if std::env::var_os("BULKHEAD_UPDATE_SNAPSHOTS").is_some() {
            std::fs::write(&snapshot, &actual).unwrap();
        }
        assert!(actual == std::fs::read_to_string(snapshot).unwrap(), "{name} gave:\n{actual}");
    }
}
