//! Lays a stand-in's parts out as segments and sections.
//!
//! The loader lists a stand-in under the real library's path, so a debugger sets its breakpoints
//! where that file has its functions, counting from the dynamic table. The stand-in therefore has
//! its table at the same address, with unused pages where the real code would be.

use super::put;
use bulkhead_abi::layout;
use object::elf::{self, ProgramType, SectionType};
use std::ops::Range;

const HEADER_SIZE: u16 = 64;
const SEGMENT_SIZE: u16 = 56;
const SECTION_SIZE: u16 = 64;
const SEGMENTS: usize = 9;
const PAGE: u64 = layout::PAGE as u64;

/// The sections that others refer to have fixed numbers.
const NUMBERED: [Part; 3] = [Part::Code, Part::Symbols, Part::Strings];
pub const CODE_SECTION: u16 = 1;
const SYMBOLS_SECTION: u32 = 2;
const STRINGS_SECTION: u32 = 3;

/// In the order of the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Note,
    Dynamic,
    Imports,
    Descriptor,
    Hash,
    Symbols,
    Strings,
    VersionIndexes,
    /// With the number of definitions.
    Versions(u32),
    NeededVersions,
    Relocations,
    Code,
}

pub struct Container {
    bytes: Vec<u8>,
    /// With their addresses.
    parts: Vec<(Part, Range<u64>)>,
    dynamic_address: u64,
}

impl Container {
    /// `dynamic_address` lies past the first page.
    pub fn new(dynamic_address: u64) -> Self {
        let headers = usize::from(HEADER_SIZE) + SEGMENTS * usize::from(SEGMENT_SIZE);
        Self { bytes: vec![0; headers], parts: Vec::new(), dynamic_address }
    }

    pub fn dynamic_address(&self) -> u64 {
        self.dynamic_address
    }

    pub fn add(&mut self, part: Part, bytes: &[u8]) {
        if part == Part::Dynamic {
            self.bytes.resize((PAGE + self.dynamic_address % PAGE) as usize, 0);
        }
        let starts_segment = matches!(part, Part::Descriptor | Part::Hash | Part::Code);
        let offset = self.align(if starts_segment { PAGE as usize } else { 8 });
        let start = if offset < PAGE { offset } else { offset + self.gap() };
        self.bytes.extend(bytes);
        self.parts.push((part, start..start + bytes.len() as u64));
    }

    /// The unused addresses after the first page, which take no room in the file.
    fn gap(&self) -> u64 {
        self.dynamic_address / PAGE * PAGE - PAGE
    }

    fn offset(&self, address: u64) -> u64 {
        if address < PAGE { address } else { address - self.gap() }
    }

    /// Zero for a part that has not been added.
    pub fn address(&self, part: Part) -> u64 {
        self.range(part).start
    }

    pub fn finish(mut self) -> Vec<u8> {
        let (sections, count) = self.append_sections();
        let mut head = elf::ELFMAG.to_vec();
        head.extend([elf::ELFCLASS64.0, elf::ELFDATA2LSB.0, elf::EV_CURRENT.0]);
        head.resize(16, 0);
        put!(head; elf::ET_DYN.0, elf::EM_X86_64.0, u32::from(elf::EV_CURRENT.0), 0u64);
        put!(head; u64::from(HEADER_SIZE), sections, 0u32, HEADER_SIZE);
        put!(head; SEGMENT_SIZE, SEGMENTS as u16, SECTION_SIZE, count, count - 1);
        for (kind, flags, Range { start, end }, align) in self.segments() {
            let offset = self.offset(start);
            put!(head; kind.0, flags, offset, start, start);
            put!(head; self.offset(end) - offset, end - start, align);
        }
        self.bytes[..head.len()].copy_from_slice(&head);
        self.bytes
    }

    fn segments(&self) -> [(ProgramType, u32, Range<u64>, u64); SEGMENTS] {
        let [read, write, run] = [elf::PF_R.0, elf::PF_W.0, elf::PF_X.0];
        // Whole pages, or the loader would leave the imports writable.
        let linkage = PAGE + self.gap()..self.address(Part::Descriptor);
        let tables = self.address(Part::Hash)..self.range(Part::Relocations).end;
        [
            (elf::PT_LOAD, read, 0..linkage.start, PAGE),
            (elf::PT_LOAD, read | write, linkage.clone(), PAGE),
            (elf::PT_LOAD, read | write, self.range(Part::Descriptor), PAGE),
            (elf::PT_LOAD, read, tables, PAGE),
            (elf::PT_LOAD, read | run, self.range(Part::Code), PAGE),
            (elf::PT_DYNAMIC, read | write, self.range(Part::Dynamic), 8),
            (elf::PT_NOTE, read, self.range(Part::Note), 4),
            (elf::PT_GNU_STACK, read | write, 0..0, 16),
            (elf::PT_GNU_RELRO, read, linkage, 1),
        ]
    }

    /// The loader needs no sections, but `nm`, `gdb` and `perf` do. Returns their place and number.
    fn append_sections(&mut self) -> (u64, u16) {
        let others =
            self.parts.iter().map(|(part, _)| *part).filter(|part| !NUMBERED.contains(part));
        let mut names = b"\0.shstrtab\0".to_vec();
        let mut table = vec![0; SECTION_SIZE.into()];
        for part in NUMBERED.into_iter().chain(others) {
            let (name, kind, link, info, entry_size) = part.section();
            let flags = elf::SHF_ALLOC.0
                | match part {
                    Part::Code => elf::SHF_EXECINSTR.0,
                    Part::Dynamic | Part::Imports | Part::Descriptor => elf::SHF_WRITE.0,
                    _ => 0,
                };
            let align: u64 = if part == Part::Note { 4 } else { 8 };
            let Range { start, end } = self.range(part);
            put!(table; names.len() as u32, kind.0, flags, start, self.offset(start), end - start);
            put!(table; link, info, align, entry_size);
            names.extend(name.bytes().chain([0]));
        }
        put!(table; 1u32, elf::SHT_STRTAB.0, 0u64, 0u64, self.bytes.len() as u64);
        put!(table; names.len() as u64, 0u32, 0u32, 1u64, 0u64);
        self.bytes.extend(names);
        let start = self.align(8);
        self.bytes.extend(&table);
        (start, table.len() as u16 / SECTION_SIZE)
    }

    fn range(&self, wanted: Part) -> Range<u64> {
        let found = self.parts.iter().find(|(part, _)| *part == wanted);
        found.map_or(0..0, |(_, range)| range.clone())
    }

    fn align(&mut self, alignment: usize) -> u64 {
        self.bytes.resize(self.bytes.len().next_multiple_of(alignment), 0);
        self.bytes.len() as u64
    }
}

impl Part {
    /// Its section's name, type, `sh_link`, `sh_info` and entry size.
    fn section(self) -> (&'static str, SectionType, u32, u32, u64) {
        match self {
            Self::Note => (".note.bulkhead", elf::SHT_NOTE, 0, 0, 0),
            Self::Hash => (".gnu.hash", elf::SHT_GNU_HASH, SYMBOLS_SECTION, 0, 0),
            Self::Symbols => (".dynsym", elf::SHT_DYNSYM, STRINGS_SECTION, 1, 24),
            Self::Strings => (".dynstr", elf::SHT_STRTAB, 0, 0, 0),
            Self::VersionIndexes => (".gnu.version", elf::SHT_GNU_VERSYM, SYMBOLS_SECTION, 0, 2),
            Self::Versions(count) => {
                (".gnu.version_d", elf::SHT_GNU_VERDEF, STRINGS_SECTION, count, 0)
            }
            Self::NeededVersions => (".gnu.version_r", elf::SHT_GNU_VERNEED, STRINGS_SECTION, 1, 0),
            Self::Relocations => (".rela.dyn", elf::SHT_RELA, SYMBOLS_SECTION, 0, 24),
            Self::Code => (".text", elf::SHT_PROGBITS, 0, 0, 0),
            Self::Dynamic => (".dynamic", elf::SHT_DYNAMIC, STRINGS_SECTION, 0, 16),
            Self::Imports => (".got", elf::SHT_PROGBITS, 0, 0, 8),
            Self::Descriptor => (".data", elf::SHT_PROGBITS, 0, 0, 0),
        }
    }
}
