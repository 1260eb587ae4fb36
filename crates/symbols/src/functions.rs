//! The symbol table of the translated code.

use crate::Stock;
use crate::places::Places;
use bulkhead_abi::description::CODE_SECTION;
use object::elf::{self, Sym64, SymbolInfo, SymbolOther, SymbolSection};
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as LE, U16, U32, U64};
use std::collections::HashSet;
use std::ops::Range;

pub struct Names {
    pub symbols: Vec<Sym64<LE>>,
    pub strings: Vec<u8>,
}

/// Names the functions of `files`, then the `frames` that none of them starts.
pub fn name<'a>(
    files: impl Iterator<Item = &'a Stock<'a>>,
    frames: &[Range<u64>],
    label: &str,
    places: &Places,
) -> Names {
    let mut names = Names { symbols: vec![Sym64::default()], strings: vec![0] };
    let mut named = HashSet::new();
    for file in files {
        // The fuller table repeats the dynamic one.
        let tables = [file.elf_symbol_table(), file.elf_dynamic_symbol_table()];
        let Some(table) = tables.into_iter().find(|table| !table.is_empty()) else { continue };
        let section = file.elf_section_table().section(table.string_section());
        let Ok(strings) = section.and_then(|section| section.data(LE, file.data())) else {
            continue;
        };
        // Names can share their bytes, so copying them one by one could take quadratic room.
        let first = names.strings.len();
        names.strings.extend(strings.iter().chain(&[0]));
        let mut starts = Vec::new();
        for symbol in table.iter().filter(|symbol| is_function(symbol, strings.len())) {
            let start = symbol.st_value(LE);
            let stock = start..start.saturating_add(symbol.st_size(LE).max(1));
            if let Some(span) = places.span(&stock).filter(|_| !named.contains(&start)) {
                names.add(first + symbol.st_name(LE) as usize, span);
                starts.push(start);
            }
        }
        named.extend(starts);
    }
    for frame in frames.iter().filter(|frame| !named.contains(&frame.start)) {
        if let Some(span) = places.span(frame) {
            names.add(names.strings.len(), span);
            names.strings.extend(format!("{label}+{:#x}\0", frame.start).bytes());
        }
    }
    names
}

fn is_function(symbol: &Sym64<LE>, strings_len: usize) -> bool {
    [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type())
        && !symbol.is_undefined(LE)
        && (1..strings_len).contains(&(symbol.st_name(LE) as usize))
}

impl Names {
    /// Local, so that a debugger that needs `malloc` takes the program's.
    fn add(&mut self, name: usize, span: Range<u32>) {
        self.symbols.push(Sym64 {
            st_name: U32::new(LE, name as u32),
            st_info: SymbolInfo::new(elf::STB_LOCAL, elf::STT_FUNC),
            st_other: SymbolOther(0),
            st_shndx: U16::new(LE, SymbolSection(CODE_SECTION as u16)),
            st_value: U64::new(LE, span.start.into()),
            st_size: U64::new(LE, span.len() as u64),
        });
    }
}
