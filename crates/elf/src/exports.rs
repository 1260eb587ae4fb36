//! The functions that a library offers, with their versions.

use crate::{Elf, Error};
use bulkhead_abi::image::MAX_ADDRESS;
use bulkhead_abi::layout::PAGE;
use bulkhead_abi::plan::{ATTACH_SYMBOL, CALL_SYMBOL, Export};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Sym64, Verdaux, Verdef, Versym};
use object::pod::Pod;
use object::read::elf::{GnuHashTable, HashTable, ProgramHeader};
use std::collections::BTreeMap;
use std::ffi::CStr;

const MAX_SYMBOLS: usize = 1 << 20;
/// Names may overlap in the file, so its size does not bound their total.
const MAX_NAME_BYTES: usize = 64 << 20;

/// The version index of a symbol that has no version, and of the library's own name.
pub(crate) const UNVERSIONED: u16 = 1;
/// Marks a version that only programs already linked against it can bind to.
const HIDDEN: u16 = 0x8000;

#[derive(Debug, PartialEq, Eq)]
pub struct Exports<'a> {
    pub(crate) functions: Vec<Function<'a>>,
    /// By index. The loader favours low indexes for unversioned callers, so they are kept.
    pub(crate) versions: BTreeMap<u16, &'a CStr>,
    /// Where the library has its dynamic table, if a stand-in can have its own there.
    pub(crate) dynamic_address: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Function<'a> {
    pub name: &'a CStr,
    /// An index into the versions, and the hidden bit.
    pub version: u16,
}

impl<'a> Exports<'a> {
    pub fn read(file: &Elf<'a>) -> Result<Self, Error> {
        let mut names = Names { file, room: MAX_NAME_BYTES };
        let versions = versions(file, &mut names)?;
        let symbols = symbols(file)?;
        let indexes: &[Versym<LE>] = match file.value(elf::DT_VERSYM) {
            Some(address) => (file.array(address, symbols.len()))
                .ok_or(Error::Damaged("its symbols' versions lie outside its segments"))?,
            None => &[],
        };
        let mut functions = Vec::new();
        for (index, symbol) in symbols.iter().enumerate() {
            if !is_exported_function(file, symbol) {
                continue;
            }
            let name = names.take(symbol.st_name.get(LE))?;
            if let Some(name) = [ATTACH_SYMBOL, CALL_SYMBOL]
                .into_iter()
                .find(|reserved| reserved.as_bytes() == name.to_bytes())
            {
                return Err(Error::Reserved(name));
            }
            let version = indexes.get(index).map_or(UNVERSIONED, |index| index.0.get(LE).0);
            if version & !HIDDEN > UNVERSIONED {
                let name = versions.get(&(version & !HIDDEN));
                names.count(name.ok_or(Error::Damaged("a symbol's version is not defined"))?)?;
            }
            functions.push(Function { name, version });
        }
        let found = file.segments(elf::PT_DYNAMIC).last().map_or(0, |table| table.p_vaddr(LE));
        let is_usable =
            (PAGE.into()..MAX_ADDRESS.into()).contains(&found) && found.is_multiple_of(8);
        Ok(Self {
            functions,
            versions,
            dynamic_address: if is_usable { found } else { PAGE.into() },
        })
    }

    /// The functions, each at the index that its stub in the stand-in passes.
    pub fn table(&self) -> Vec<Export> {
        let export = |function: &Function| {
            let index = Some(function.version & !HIDDEN).filter(|index| *index > UNVERSIONED);
            let version = index.map(|index| self.versions[&index].to_owned());
            Export { name: function.name.to_owned(), version }
        };
        self.functions.iter().map(export).collect()
    }
}

struct Names<'a, 'f> {
    file: &'f Elf<'a>,
    room: usize,
}

impl<'a> Names<'a, '_> {
    fn take(&mut self, offset: u32) -> Result<&'a CStr, Error> {
        let name = self.file.string(offset.into())?;
        self.count(name).map(|()| name)
    }

    fn count(&mut self, name: &CStr) -> Result<(), Error> {
        self.room = (self.room.checked_sub(name.count_bytes()))
            .ok_or(Error::TooLarge("the names that it exports come to more than 64 MiB"))?;
        Ok(())
    }
}

/// Only a hash table says how many symbols there are.
fn symbols<'a>(file: &Elf<'a>) -> Result<&'a [Sym64<LE>], Error> {
    let count = || match file.value(elf::DT_GNU_HASH) {
        Some(address) => GnuHashTable::<FileHeader64<LE>>::parse(LE, file.bytes_from(address)?)
            .ok()?
            .symbol_table_length(LE),
        None => {
            let bytes = file.bytes_from(file.value(elf::DT_HASH)?)?;
            Some(HashTable::<FileHeader64<LE>>::parse(LE, bytes).ok()?.symbol_table_length())
        }
    };
    let count =
        count().ok_or(Error::Damaged("its hash table is absent, empty or broken"))? as usize;
    if count > MAX_SYMBOLS {
        return Err(Error::TooLarge("it has more than 1,048,576 symbols"));
    }
    (file.value(elf::DT_SYMTAB).and_then(|address| file.array(address, count)))
        .ok_or(Error::Damaged("its symbols lie outside its segments"))
}

fn is_exported_function(file: &Elf, symbol: &Sym64<LE>) -> bool {
    let is_function = match symbol.st_type() {
        elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
        // Assembly often leaves its functions untyped.
        elf::STT_NOTYPE => file.segments(elf::PT_LOAD).any(|segment| {
            let offset = symbol.st_value.get(LE).wrapping_sub(segment.p_vaddr(LE));
            segment.p_flags(LE).0 & elf::PF_X.0 != 0 && offset < segment.p_filesz(LE)
        }),
        _ => false,
    };
    is_function
        && !matches!(symbol.st_shndx.get(LE), elf::SHN_UNDEF | elf::SHN_ABS)
        && matches!(symbol.st_bind(), elf::STB_GLOBAL | elf::STB_WEAK | elf::STB_GNU_UNIQUE)
        && matches!(symbol.st_visibility(), elf::STV_DEFAULT | elf::STV_PROTECTED)
}

fn versions<'a>(
    file: &Elf<'a>,
    names: &mut Names<'a, '_>,
) -> Result<BTreeMap<u16, &'a CStr>, Error> {
    fn record<'a, T: Pod>(file: &Elf<'a>, address: Option<u64>) -> Result<&'a T, Error> {
        (address.and_then(|address| file.array(address, 1)?.first()))
            .ok_or(Error::Damaged("its version definitions lie outside its segments"))
    }
    let mut versions = BTreeMap::new();
    let mut next = file.value(elf::DT_VERDEF);
    while let Some(address) = next {
        let definition: &Verdef<LE> = record(file, next)?;
        let first: &Verdaux<LE> =
            record(file, address.checked_add(definition.vd_aux.get(LE).into()))?;
        let index = definition.vd_ndx.get(LE).0 & !HIDDEN;
        // This also bounds the walk.
        if versions.insert(index, names.take(first.vda_name.get(LE))?).is_some() {
            return Err(Error::Damaged("two of its versions share a number"));
        }
        let step = definition.vd_next.get(LE);
        next = (step != 0).then(|| address.wrapping_add(step.into()));
    }
    Ok(versions)
}
