//! Finds one library in the order in which glibc's loader looks.

use crate::loader_cache::LoaderCache;
use crate::system::{self, System};
use crate::{ElfFile, Error, FileError};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// The places that do not depend on who needs a library.
pub struct Search {
    library_path: OsString,
    cache: LoaderCache,
    system: System,
}

impl Search {
    pub fn from_environment() -> Self {
        let library_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        Self::new(&library_path, Path::new("/etc/ld.so.cache"))
    }

    pub fn new(library_path: &OsStr, loader_cache: &Path) -> Self {
        Self {
            library_path: library_path.to_owned(),
            cache: LoaderCache::read(loader_cache),
            system: System::detect(),
        }
    }

    /// Finds `name` for `chain[0]`. Each file of the chain was loaded for the next one.
    pub fn find(&self, name: &OsStr, chain: &[&ElfFile]) -> Result<Option<ElfFile>, FileError> {
        if name.as_bytes().contains(&b'/') {
            return open_candidate(&self.expand(name.as_bytes(), chain.first().copied()));
        }
        let defaults = &self.system.default_directories;
        let use_defaults = !chain.first().is_some_and(|file| file.links.skips_default_directories);
        let is_default = |path: &Path| defaults.iter().any(|directory| path.starts_with(directory));

        let own = self.own_directories(chain);
        let cached = self.cache.find(name, self.system.levels);
        let cached = cached.filter(|path| use_defaults || !is_default(path)).map(Path::to_owned);
        let last = defaults.iter().filter(|_| use_defaults);
        (own.iter().flat_map(|directory| self.variants(directory, name)))
            .chain(cached)
            .chain(last.flat_map(|directory| self.variants(directory, name)))
            .find_map(|path| open_candidate(&path).transpose())
            .transpose()
    }

    /// The file names that pass `wanted`, from every place where `find` would look.
    pub fn names(&self, chain: &[&ElfFile], wanted: impl Fn(&OsStr) -> bool) -> BTreeSet<OsString> {
        let own = self.own_directories(chain);
        let listed = |directories: &[PathBuf]| {
            let entries = directories.iter().flat_map(|directory| directory.read_dir()).flatten();
            entries.flatten().map(|entry| entry.file_name()).filter(|name| wanted(name)).collect()
        };
        let mut names: BTreeSet<OsString> = listed(&own);
        names.extend(self.cache.names().filter(|name| wanted(name)).map(OsStr::to_owned));
        // These directories are long, and the cache nearly always covers them.
        if names.is_empty() { listed(&self.system.default_directories) } else { names }
    }

    /// Every directory in which the loader may find a library for one of `files`.
    pub fn directories(&self, files: &[&ElfFile]) -> Vec<PathBuf> {
        let chains = files.iter().map(|file| [*file, files[0]]);
        let own: Vec<_> = chains.flat_map(|chain| self.own_directories(&chain)).collect();
        let cached = self.cache.paths().filter_map(|path| path.parent().map(Path::as_os_str));
        let all: BTreeSet<_> = own.iter().map(|path| path.as_os_str()).chain(cached).collect();
        all.into_iter().map(|directory| Path::new(".").join(directory)).collect()
    }

    /// `DT_RPATH` up the chain, then `LD_LIBRARY_PATH`, then `DT_RUNPATH`.
    fn own_directories(&self, chain: &[&ElfFile]) -> Vec<PathBuf> {
        let mut directories = Vec::new();
        let mut add = |list: Option<&OsString>, separators: &[u8], owner: Option<&&ElfFile>| {
            let Some(list) = list.filter(|list| !list.is_empty()) else { return };
            let items = list.as_bytes().split(|byte| separators.contains(byte));
            directories.extend(items.map(|item| self.expand(item, owner.copied())));
        };
        let runpath = chain.first().and_then(|file| file.links.runpath.as_ref());
        for file in chain.iter().filter(|_| runpath.is_none()) {
            add(file.links.rpath.as_ref(), b":", Some(file));
        }
        add(Some(&self.library_path), b":;", chain.last());
        add(runpath, b":", chain.first());
        directories
    }

    fn variants(&self, directory: &Path, name: &OsStr) -> impl Iterator<Item = PathBuf> {
        let levels = self.system.levels.iter();
        let tuned = levels.map(move |level| directory.join("glibc-hwcaps").join(level).join(name));
        tuned.chain([directory.join(name)])
    }

    /// Replaces `$ORIGIN`, `$LIB` and `$PLATFORM`. An empty path is the working directory.
    fn expand(&self, path: &[u8], owner: Option<&ElfFile>) -> PathBuf {
        let origin = owner.and_then(|file| file.path().parent()).unwrap_or(Path::new("/"));
        let mut parts = path.split(|&byte| byte == b'$');
        let mut expanded = parts.next().unwrap_or_default().to_vec();
        for part in parts {
            let (value, rest) = if let Some(rest) = strip_token(part, b"ORIGIN") {
                (origin.as_os_str(), rest)
            } else if let Some(rest) = strip_token(part, b"LIB") {
                (self.system.lib.as_os_str(), rest)
            } else if let Some(rest) = strip_token(part, b"PLATFORM") {
                (system::platform().as_ref(), rest)
            } else {
                ("$".as_ref(), part)
            };
            expanded.extend(value.as_bytes().iter().chain(rest));
        }
        OsString::from_vec(expanded).into()
    }
}

fn strip_token<'a>(text: &'a [u8], token: &[u8]) -> Option<&'a [u8]> {
    if let Some(braced) = text.strip_prefix(b"{") {
        return braced.strip_prefix(token)?.strip_prefix(b"}");
    }
    let rest = text.strip_prefix(token)?;
    let goes_on = rest.first().is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (!goes_on).then_some(rest)
}

/// The loader passes over absent, forbidden and foreign files, and gives up at any other error.
fn open_candidate(path: &Path) -> Result<Option<ElfFile>, FileError> {
    use libc::{EACCES, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR};
    ElfFile::open(path).map(Some).or_else(|failure| match &failure.error {
        Error::WrongClass | Error::WrongMachine(_) => Ok(None),
        Error::Unreadable(error) => match error.raw_os_error() {
            Some(ENOENT | ENOTDIR | EACCES | ELOOP | ENAMETOOLONG) => Ok(None),
            _ => Err(failure),
        },
        _ => Err(failure),
    })
}
