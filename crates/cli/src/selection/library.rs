//! From what a user calls a library to the file that the program's loader would choose.

use crate::failure::{refusal, say};
use anyhow::Result;
use bulkhead_elf::{Closure, ElfFile, LOADER_NAME, Search};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct Finder<'a> {
    pub search: &'a Search,
    pub program: &'a Closure<'a>,
    /// The libraries that have a contract.
    pub contracted: Vec<&'a str>,
}

pub struct Found {
    pub name: String,
    pub path: PathBuf,
}

/// Files by their SONAME.
type Candidates = BTreeMap<String, PathBuf>;

impl Finder<'_> {
    pub fn find(&self, wish: &OsStr) -> Result<Found> {
        if wish.as_bytes().contains(&b'/') {
            return self.by_path(wish.as_ref());
        }
        let mut candidates = self.linked(wish)?;
        if candidates.is_empty() {
            candidates = self.installed(wish)?;
        }
        if candidates.len() > 1 {
            let names = candidates.keys().collect::<Vec<_>>();
            return Err(refusal!(
                "{wish:?} could be any of {names:?}",
                "Give the full name of each one that you mean.",
            ));
        }
        let (name, path) = candidates.pop_first().ok_or_else(|| {
            let program = self.program.members()[0].elf.path();
            refusal!(
                "unknown library {wish:?}: {program:?} does not link it, and it is not in the \
                 loader's search path",
                "Check the name with `ldd`, or give the library's path.",
            )
        })?;
        Ok(Found { name, path })
    }

    fn by_path(&self, path: &Path) -> Result<Found> {
        let file = ElfFile::open(path)?;
        let named = describe(&file)?;
        let linked = self.program.position(file.name()).map(|at| &self.program.members()[at].elf);
        let Some(linked) = linked.filter(|linked| !linked.file.is_same_file(&file.file)) else {
            return Ok(named);
        };
        say(format_args!(
            "the program loads {:?} from {:?}, so that file is sealed in place of {path:?}\n  \
             To load the other, put its directory in LD_LIBRARY_PATH.",
            named.name,
            linked.path(),
        ));
        Ok(Found { path: linked.path().to_owned(), ..named })
    }

    /// Among the libraries that the program loads at its start.
    fn linked(&self, wish: &OsStr) -> Result<Candidates> {
        let members = self.program.members()[1..].iter();
        let matching = members
            .filter(|member| is_called(&member.name, wish) || is_called(member.elf.name(), wish));
        matching.map(|member| describe(&member.elf).map(|it| (it.name, it.path))).collect()
    }

    /// Among those that it, or a child, could load later.
    fn installed(&self, wish: &OsStr) -> Result<Candidates> {
        let chain = self.program.chain(0);
        let mut names = self.search.names(&chain, |name| is_called(name, wish));
        // A bare `.so` is for the linker, and may be a script.
        let is_bare = |name: &OsString| name.as_bytes().ends_with(b".so");
        if !names.iter().all(is_bare) {
            names.retain(|name| !is_bare(name));
        }
        let mut candidates = Candidates::new();
        // A SONAME sorts before the longer names of its file, and it is what the loader looks for.
        for name in names {
            if let Some(file) = self.search.find(&name, &chain)? {
                let Found { name, path } = describe(&file)?;
                candidates.entry(name).or_insert(path);
            }
        }
        if candidates.keys().any(|name| self.contracted.contains(&name.as_str())) {
            candidates.retain(|name, _| self.contracted.contains(&name.as_str()));
        }
        Ok(candidates)
    }
}

fn has_suffix(name: &OsStr) -> bool {
    name.as_bytes().windows(3).any(|part| part == b".so")
}

/// Whether `name` is `wish`, give or take the `lib` before it and the `.so` and version after it.
fn is_called(name: &OsStr, wish: &OsStr) -> bool {
    let (name, wish_bytes) = (name.as_bytes(), wish.as_bytes());
    let is_version = |text: &[u8]| {
        text.is_empty() || matches!(text, [b'.', digit, ..] if digit.is_ascii_digit())
    };
    let spellings = [Some(name), name.strip_prefix(b"lib")].into_iter().flatten();
    let mut rests = spellings.filter_map(|name| name.strip_prefix(wish_bytes));
    !wish.is_empty()
        && rests.any(|rest| match rest.strip_prefix(b".so") {
            Some(version) => is_version(version),
            None => rest.is_empty() || has_suffix(wish) && is_version(rest),
        })
}

/// Refuses a file that no compartment could hold.
fn describe(file: &ElfFile) -> Result<Found> {
    let (name, path) = (file.name(), file.path());
    if name == "libc.so.6" || name == LOADER_NAME {
        return Err(refusal!(
            "{name:?} is part of glibc, which the program and Bulkhead themselves run on, so it \
             cannot be isolated",
            "Isolate the library that handles the input, or use `bulkhead exec` for all of the \
             program.",
        ));
    }
    if file.links.is_program {
        return Err(refusal!(
            "{path:?} is a program, not a shared library",
            "Name one of its libraries, or run it with `bulkhead exec`.",
        ));
    }
    if file.links.soname.is_none() && path.as_os_str().as_bytes().contains(&b':') {
        return Err(refusal!(
            "{path:?} has no SONAME and a colon in its path, so it would not be recognised under \
             another name",
            "Move it, or link it again with a SONAME.",
        ));
    }
    // The auditor gets the names as a list, and keeps each in a buffer of a file name's size.
    let is_plain = |name: &&str| {
        (1..255).contains(&name.len()) && !name.contains(|c: char| c == ':' || c.is_control())
    };
    let name = name.to_str().filter(is_plain).ok_or_else(|| {
        refusal!(
            "{path:?} calls itself {name:?}, which is not a short, printable name with no colon",
            "Link it again with a plain SONAME.",
        )
    })?;
    Ok(Found { name: name.to_owned(), path: path.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_answers_to_its_short_names_only() {
        let called = |name: &str, wish: &str| is_called(name.as_ref(), wish.as_ref());
        for wish in ["z", "libz", "libz.so", "libz.so.1"] {
            assert!(called("libz.so.1", wish), "{wish}");
        }
        for name in ["libzstd.so.1", "libbz.so.1", "libz.a", "libz.so.1-gdb.py.x", "libz.1.so"] {
            assert!(!called(name, "libz.so.1"), "{name}");
        }
        for name in ["libzstd.so.1", "libz.a", "libz.sol", "libz.so.old", "libz.1.so"] {
            assert!(!called(name, "z"), "{name}");
        }
        assert!(!called("libz.so.12", "libz.so.1"));
        assert!(!called("lib.so", ""));
    }
}
