//! Writes the shared object that a program loads in place of an isolated library.
//!
//! Its only code is a constructor and one stub per function; `bulkhead_abi::plan` specifies them.

mod container;
mod symbols;

use crate::Exports;
use bulkhead_abi::plan::Descriptor;
use container::{Container, Part};
use object::elf::{self, DynamicTag};
use std::ffi::OsStr;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use symbols::{ATTACH, CALL, Symbols};

/// The owner of the note by which the auditor knows a stand-in.
pub const NOTE_OWNER: &str = "Bulkhead";

const STUB_SIZE: usize = 32;
const INT3: u8 = 0xcc;

/// Appends little-endian fields of any width to a `Vec<u8>`.
macro_rules! put {
    ($bytes:expr; $($field:expr),+ $(,)?) => {{ $($bytes.extend($field.to_le_bytes());)+ }};
}
use put;

/// A stand-in that offers `exports` under `soname`, and hands the runtime `plan`.
pub fn stand_in(soname: &OsStr, exports: &Exports, plan: &[u8]) -> Vec<u8> {
    let symbols = Symbols::new(soname.as_bytes(), exports);
    // No part's size depends on an address, so one draft finds them all.
    let draft = assemble(&symbols, plan, &Container::new(exports.dynamic_address));
    assemble(&symbols, plan, &draft).finish()
}

fn assemble(symbols: &Symbols, plan: &[u8], draft: &Container) -> Container {
    let at = |part| draft.address(part);
    let mut file = Container::new(draft.dynamic_address());
    file.add(Part::Note, &note());
    file.add(Part::Dynamic, &dynamic_table(symbols, draft));
    file.add(Part::Imports, &[0; 16]);
    file.add(Part::Descriptor, &descriptor(plan));
    file.add(Part::Hash, &symbols.hash_table());
    file.add(Part::Symbols, &symbols.table(|index| at(Part::Code) + stub_offset(index)));
    file.add(Part::Strings, symbols.strings());
    file.add(Part::VersionIndexes, &symbols.version_indexes());
    match symbols.version_count() {
        0 => file.add(Part::NeededVersions, &symbols.needed_versions()),
        count => file.add(Part::Versions(count), &symbols.versions()),
    }
    file.add(Part::Relocations, &relocations(at(Part::Imports)));
    file.add(Part::Code, &code(symbols.function_count(), draft));
    file
}

fn note() -> Vec<u8> {
    let mut bytes = Vec::new();
    put!(bytes; NOTE_OWNER.len() as u32 + 1, 0u32, 1u32);
    bytes.extend(NOTE_OWNER.as_bytes());
    bytes.resize((bytes.len() + 1).next_multiple_of(4), 0);
    bytes
}

/// The constructor comes first.
fn stub_offset(index: usize) -> u64 {
    ((index + 1) * STUB_SIZE) as u64
}

fn import_slot(imports: u64, symbol: u32) -> u64 {
    imports + 8 * u64::from(symbol - 1)
}

fn code(functions: usize, draft: &Container) -> Vec<u8> {
    const LEA_RDI: &[u8] = &[0x48, 0x8d, 0x3d];
    const LEA_R10: &[u8] = &[0x4c, 0x8d, 0x15];
    const MOV_R11D: &[u8] = &[0x41, 0xbb];
    const JMP_THROUGH: &[u8] = &[0xff, 0x25];

    let [start, descriptor, imports] =
        [Part::Code, Part::Descriptor, Part::Imports].map(|part| draft.address(part));
    let relative = |code: &mut Vec<u8>, opcode: &[u8], target: u64| {
        code.extend(opcode);
        put!(code; target.wrapping_sub(start + code.len() as u64 + 4) as u32);
    };
    let mut code = Vec::new();
    relative(&mut code, LEA_RDI, descriptor);
    relative(&mut code, JMP_THROUGH, import_slot(imports, ATTACH));
    for index in 0..functions {
        code.resize(stub_offset(index) as usize, INT3);
        relative(&mut code, LEA_R10, descriptor);
        code.extend(MOV_R11D);
        put!(code; index as u32);
        relative(&mut code, JMP_THROUGH, import_slot(imports, CALL));
    }
    code.resize(stub_offset(functions) as usize, INT3);
    code
}

fn relocations(imports: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    for symbol in [ATTACH, CALL] {
        put!(bytes; import_slot(imports, symbol), elf::R_X86_64_GLOB_DAT.0, symbol, 0i64);
    }
    bytes
}

fn dynamic_table(symbols: &Symbols, draft: &Container) -> Vec<u8> {
    let at = |part| draft.address(part);
    let mut entries: Vec<(DynamicTag, u64)> = vec![
        (elf::DT_SONAME, symbols.soname().into()),
        (elf::DT_INIT, at(Part::Code)),
        (elf::DT_GNU_HASH, at(Part::Hash)),
        (elf::DT_SYMTAB, at(Part::Symbols)),
        (elf::DT_SYMENT, 24),
        (elf::DT_STRTAB, at(Part::Strings)),
        (elf::DT_STRSZ, symbols.strings().len() as u64),
        (elf::DT_RELA, at(Part::Relocations)),
        (elf::DT_RELASZ, 2 * 24),
        (elf::DT_RELAENT, 24),
        (elf::DT_FLAGS, elf::DF_BIND_NOW.0),
        // The runtime keeps pointers into the stand-in, so it must never be unloaded.
        (elf::DT_FLAGS_1, elf::DF_1_NOW.0 | elf::DF_1_NODELETE.0),
    ];
    entries.push((elf::DT_VERSYM, at(Part::VersionIndexes)));
    if symbols.version_count() == 0 {
        entries.extend([
            (elf::DT_NEEDED, symbols.libc().into()),
            (elf::DT_VERNEED, at(Part::NeededVersions)),
            (elf::DT_VERNEEDNUM, 1),
        ]);
    } else {
        entries.extend([
            (elf::DT_VERDEF, at(Part::Versions(symbols.version_count()))),
            (elf::DT_VERDEFNUM, symbols.version_count().into()),
        ]);
    }
    let mut bytes = Vec::new();
    for (tag, value) in entries.into_iter().chain([(elf::DT_NULL, 0)]) {
        put!(bytes; tag.0, value);
    }
    bytes
}

fn descriptor(plan: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; size_of::<Descriptor>()];
    let length = (plan.len() as u64).to_le_bytes();
    bytes[offset_of!(Descriptor, plan_len)..][..length.len()].copy_from_slice(&length);
    bytes.extend(plan);
    bytes
}
