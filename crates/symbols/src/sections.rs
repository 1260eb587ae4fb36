//! Wraps an image in an ELF header and sections.

use crate::functions::Names;
use bulkhead_abi::description::{CODE_SECTION, UNWIND_SECTION};
use bulkhead_abi::image::Header;
use object::elf::{self, FileHeader64, SectionFlags, SectionHeader64, Sym64, SymbolSection};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};
use std::ops::Range;

const SYMBOLS: usize = 3;
const STRINGS: usize = 4;
const SECTION_NAMES: usize = 5;
const NAMES: [&str; 6] = ["", ".text", ".eh_frame", ".symtab", ".strtab", ".shstrtab"];

pub fn wrap(image: &mut Vec<u8>, header: Header, unwind: &[u8], names: &Names) {
    let mut append = |bytes: &[u8]| {
        let start = image.len().next_multiple_of(8);
        image.resize(start, 0);
        image.extend(bytes);
        start..image.len()
    };
    let mut sections = [section(0, elf::SHT_NULL, 0..0); NAMES.len()];
    for (index, kind, place) in [
        (CODE_SECTION, elf::SHT_PROGBITS, header.code_bytes()),
        (UNWIND_SECTION, elf::SHT_PROGBITS, append(unwind)),
        (SYMBOLS, elf::SHT_SYMTAB, append(bytes_of_slice(&names.symbols))),
        (STRINGS, elf::SHT_STRTAB, append(&names.strings)),
        (SECTION_NAMES, elf::SHT_STRTAB, append((NAMES.join("\0") + "\0").as_bytes())),
    ] {
        sections[index] = section(index, kind, place);
    }
    sections[CODE_SECTION].sh_flags.set(LE, elf::SHF_ALLOC | elf::SHF_EXECINSTR);
    sections[SYMBOLS].sh_link.set(LE, STRINGS as u32);
    sections[SYMBOLS].sh_info.set(LE, names.symbols.len() as u32);
    sections[SYMBOLS].sh_entsize.set(LE, size_of::<Sym64<LE>>() as u64);
    let head = [bytes_of(&file_header()), bytes_of_slice(&sections)].concat();
    image[..head.len()].copy_from_slice(&head);
}

fn section(index: usize, kind: elf::SectionType, place: Range<usize>) -> SectionHeader64<LE> {
    SectionHeader64 {
        sh_name: U32::new(LE, NAMES[..index].iter().map(|name| name.len() as u32 + 1).sum()),
        sh_type: U32::new(LE, kind),
        sh_flags: U64::new(LE, SectionFlags(0)),
        sh_addr: U64::new(LE, 0),
        sh_offset: U64::new(LE, place.start as u64),
        sh_size: U64::new(LE, place.len() as u64),
        sh_link: U32::new(LE, 0),
        sh_info: U32::new(LE, 0),
        sh_addralign: U64::new(LE, 0),
        sh_entsize: U64::new(LE, 0),
    }
}

/// A relocatable object's symbols are offsets in their section, so they hold at any address.
fn file_header() -> FileHeader64<LE> {
    let size = size_of::<FileHeader64<LE>>();
    FileHeader64 {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_REL),
        e_machine: U16::new(LE, elf::EM_X86_64),
        e_version: U32::new(LE, elf::EV_CURRENT.0.into()),
        e_entry: U64::new(LE, 0),
        e_phoff: U64::new(LE, 0),
        e_shoff: U64::new(LE, size as u64),
        e_flags: U32::new(LE, elf::FileFlags(0)),
        e_ehsize: U16::new(LE, size as u16),
        e_phentsize: U16::new(LE, 0),
        e_phnum: U16::new(LE, 0),
        e_shentsize: U16::new(LE, size_of::<SectionHeader64<LE>>() as u16),
        e_shnum: U16::new(LE, NAMES.len() as u16),
        e_shstrndx: U16::new(LE, SymbolSection(SECTION_NAMES as u16)),
    }
}
