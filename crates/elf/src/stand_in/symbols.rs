//! A stand-in's symbols, with their names, versions and GNU hash table.

use super::container::CODE_SECTION;
use super::{STUB_SIZE, put};
use crate::Exports;
use crate::exports::UNVERSIONED;
use bulkhead_abi::plan::{ATTACH_SYMBOL, CALL_SYMBOL};
use object::elf::{self, SymbolInfo};

/// The imports' places in the symbol table. The exports follow them.
pub const ATTACH: u32 = 1;
pub const CALL: u32 = 2;
const FIRST_EXPORT: u32 = 3;

const BLOOM_SHIFT: u32 = 6;
const LIBC: &[u8] = b"libc.so.6";
const FIRST_LIBC_VERSION: &[u8] = b"GLIBC_2.2.5";

pub struct Symbols {
    strings: Vec<u8>,
    soname: u32,
    imports: [u32; 2],
    libc: u32,
    libc_version: u32,
    /// In the order of their hash buckets.
    functions: Vec<Function>,
    buckets: u32,
    versions: Vec<Version>,
}

struct Function {
    /// Its place among the real library's functions.
    index: usize,
    name: u32,
    hash: u32,
    version: u16,
}

struct Version {
    index: u16,
    name: u32,
    hash: u32,
}

impl Symbols {
    pub fn new(soname: &[u8], exports: &Exports) -> Self {
        let mut strings = vec![0];
        let mut add = |name: &[u8]| {
            let offset = strings.len() as u32;
            strings.extend(name.iter().chain(&[0]));
            offset
        };
        let soname = add(soname);
        let imports = [ATTACH_SYMBOL, CALL_SYMBOL].map(|name| add(name.as_bytes()));
        let [libc, libc_version] = [LIBC, FIRST_LIBC_VERSION].map(&mut add);
        let versions = (exports.versions.iter())
            .map(|(&index, name)| (index, name.to_bytes()))
            .map(|(index, name)| Version { index, name: add(name), hash: elf::hash(name) })
            .collect();
        let mut functions: Vec<_> = (exports.functions.iter().enumerate())
            .map(|(index, function)| {
                let name = function.name.to_bytes();
                let hash = elf::gnu_hash(name);
                Function { index, name: add(name), hash, version: function.version }
            })
            .collect();
        let buckets = functions.len() as u32 / 2 + 1;
        functions.sort_by_key(|function| function.hash % buckets);
        Self { strings, soname, imports, libc, libc_version, functions, buckets, versions }
    }

    pub fn strings(&self) -> &[u8] {
        &self.strings
    }

    pub fn soname(&self) -> u32 {
        self.soname
    }

    pub fn libc(&self) -> u32 {
        self.libc
    }

    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    pub fn version_count(&self) -> u32 {
        self.versions.len() as u32
    }

    pub fn table(&self, stub_address: impl Fn(usize) -> u64) -> Vec<u8> {
        let info = SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC).0;
        let mut bytes = vec![0; 24];
        for name in self.imports {
            put!(bytes; name, info, 0u8, elf::SHN_UNDEF.0, 0u64, 0u64);
        }
        for Function { name, index, .. } in &self.functions {
            put!(bytes; name, info, 0u8, CODE_SECTION, stub_address(*index), STUB_SIZE as u64);
        }
        bytes
    }

    pub fn hash_table(&self) -> Vec<u8> {
        let mut bloom = vec![0u64; (self.functions.len() / 4).next_power_of_two()];
        let mut firsts = vec![0; self.buckets as usize];
        let mut chains = Vec::new();
        let bucket = |function: &Function| function.hash % self.buckets;
        for chain in self.functions.chunk_by(|a, b| bucket(a) == bucket(b)) {
            firsts[bucket(&chain[0]) as usize] = FIRST_EXPORT + chains.len() as u32;
            for (place, &Function { hash, .. }) in chain.iter().enumerate() {
                let word = hash as usize / 64 % bloom.len();
                bloom[word] |= 1 << (hash % 64) | 1 << ((hash >> BLOOM_SHIFT) % 64);
                chains.push(hash & !1 | u32::from(place + 1 == chain.len()));
            }
        }
        let mut bytes = Vec::new();
        put!(bytes; self.buckets, FIRST_EXPORT, bloom.len() as u32, BLOOM_SHIFT);
        bytes.extend(bloom.into_iter().flat_map(u64::to_le_bytes));
        bytes.extend(firsts.into_iter().chain(chains).flat_map(u32::to_le_bytes));
        bytes
    }

    pub fn version_indexes(&self) -> Vec<u8> {
        let exports = self.functions.iter().map(|function| function.version);
        [0, UNVERSIONED, UNVERSIONED]
            .into_iter()
            .chain(exports)
            .flat_map(u16::to_le_bytes)
            .collect()
    }

    /// The loader lets a library that defines no versions serve callers that ask for one, but only
    /// if it has a version table. Needing one of libc's gives it that, as it does the real library.
    pub fn needed_versions(&self) -> Vec<u8> {
        const NEED_SIZE: u32 = 16;
        let mut bytes = Vec::new();
        put!(bytes; 1u16, 1u16, self.libc, NEED_SIZE, 0u32);
        put!(bytes; elf::hash(FIRST_LIBC_VERSION), 0u16, UNVERSIONED + 1, self.libc_version, 0u32);
        bytes
    }

    /// Each definition is followed by its one name. The loader ignores a version's parents.
    pub fn versions(&self) -> Vec<u8> {
        const DEFINITION_SIZE: u32 = 20;
        const NAME_SIZE: u32 = 8;
        let mut bytes = Vec::new();
        for (place, Version { index, name, hash }) in self.versions.iter().enumerate() {
            let flags = if *index == UNVERSIONED { elf::VER_FLG_BASE.0 } else { 0 };
            let is_last = place + 1 == self.versions.len();
            let next = if is_last { 0 } else { DEFINITION_SIZE + NAME_SIZE };
            put!(bytes; 1u16, flags, index, 1u16, hash, DEFINITION_SIZE, next, name, 0u32);
        }
        bytes
    }
}
