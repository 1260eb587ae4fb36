//! A file and everything that the loader would load for it, breadth first.

use crate::{ElfFile, FileError, LOADER, LOADER_NAME, Search};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::iter::successors;
use std::path::{Path, PathBuf};

pub struct Closure<'a> {
    search: &'a Search,
    members: Vec<Member>,
    /// Each member's SONAME, and every name that it was asked for by.
    names: HashMap<OsString, usize>,
    missing: Vec<(OsString, PathBuf)>,
}

pub struct Member {
    /// The name that it was first asked for by.
    pub name: OsString,
    pub elf: ElfFile,
    needed_by: Option<usize>,
}

impl<'a> Closure<'a> {
    pub fn new(search: &'a Search) -> Self {
        Self { search, members: Vec::new(), names: HashMap::new(), missing: Vec::new() }
    }

    /// Adds a file and its dependencies, unless it is here already. Returns its place in `members`.
    pub fn add(&mut self, name: &OsStr, elf: ElfFile) -> Result<usize, FileError> {
        let mut next = self.members.len();
        let added = self.insert(name, elf, None);
        while let Some(member) = self.members.get(next) {
            for needed in member.elf.links.needed.clone() {
                if self.names.contains_key(&needed) {
                    continue;
                }
                match self.find(&needed, next)? {
                    Some(elf) => _ = self.insert(&needed, elf, Some(next)),
                    None => self.missing.push((needed, self.members[next].elf.path().to_owned())),
                }
            }
            next += 1;
        }
        Ok(added)
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The place in `members` of the file that goes by `name`.
    pub fn position(&self, name: &OsStr) -> Option<usize> {
        self.names.get(name).copied()
    }

    /// Each name that was not found, with the file that needs it.
    pub fn missing(&self) -> &[(OsString, PathBuf)] {
        &self.missing
    }

    /// The member at `index`, the one that it was loaded for, and so on.
    pub fn chain(&self, index: usize) -> Vec<&ElfFile> {
        let indexes = successors(Some(index), |&index| self.members[index].needed_by);
        indexes.map(|index| &self.members[index].elf).collect()
    }

    fn find(&self, name: &OsStr, needed_by: usize) -> Result<Option<ElfFile>, FileError> {
        // The loader is in memory before any search begins.
        if name == LOADER_NAME {
            let own = self.members[0].elf.links.interpreter.as_deref();
            let own = own.filter(|_| self.members[0].elf.links.is_program);
            return ElfFile::open(own.unwrap_or(Path::new(LOADER))).map(Some);
        }
        self.search.find(name, &self.chain(needed_by))
    }

    fn insert(&mut self, name: &OsStr, elf: ElfFile, needed_by: Option<usize>) -> usize {
        let known = self.members.iter().position(|member| member.elf.file.is_same_file(&elf.file));
        let index = known.unwrap_or(self.members.len());
        for name in elf.links.soname.as_deref().into_iter().chain([name]) {
            self.names.entry(name.to_owned()).or_insert(index);
        }
        if known.is_none() {
            self.members.push(Member { name: name.to_owned(), elf, needed_by });
        }
        index
    }
}
