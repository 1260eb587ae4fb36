//! A file and everything that the loader would load for it, breadth first.

use crate::{ElfFile, FileError, LOADER, LOADER_NAME, Search};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::iter::successors;
use std::path::{Path, PathBuf};

pub struct Closure<'a> {
    search: &'a Search,
    host: Option<Host<'a>>,
    members: Vec<Member>,
    /// Each member's SONAME, and every name that it was asked for by.
    names: HashMap<OsString, usize>,
    missing: Vec<(OsString, PathBuf)>,
}

/// A process that is about to load more.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    /// The program comes first.
    pub loaded: &'a Closure<'a>,
    /// The place in its members of the file that asks.
    pub asker: usize,
}

pub struct Member {
    /// The name that it was first asked for by.
    pub name: OsString,
    pub elf: ElfFile,
    needed_by: Option<usize>,
}

impl<'a> Closure<'a> {
    pub fn new(search: &'a Search) -> Self {
        Self::within(search, None)
    }

    /// Finds files as `host` would: among those that it has, and then with its `DT_RPATH`s too.
    pub fn within(search: &'a Search, host: Option<Host<'a>>) -> Self {
        Self { search, host, members: Vec::new(), names: HashMap::new(), missing: Vec::new() }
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

    /// The place in `members` of the first file that needs the one called `name`.
    pub fn asker_of(&self, name: &OsStr) -> Option<usize> {
        self.members[self.position(name)?].needed_by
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
        let mut chain = self.chain(needed_by);
        // libc must match the system's loader, which the host may not be using.
        if let Some(Host { loaded, asker }) = self.host.filter(|_| name != "libc.so.6") {
            if let Some(index) = loaded.position(name) {
                return ElfFile::open(loaded.members[index].elf.path()).map(Some);
            }
            chain.extend(loaded.chain(asker));
            chain.push(&loaded.members[0].elf);
        }
        self.search.find(name, &chain)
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
