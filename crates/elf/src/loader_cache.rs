//! `/etc/ld.so.cache`, in the format that `ldconfig` writes since glibc 2.32.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;
const X86_64_GLIBC: u32 = 0x303;
/// In the high half of an entry's capabilities: the file lies under `glibc-hwcaps`.
const IN_HWCAPS_DIRECTORY: u32 = 1 << 30;

/// Like the loader, it takes a missing or damaged cache for an empty one.
pub struct LoaderCache(Vec<u8>);

struct Entry<'a> {
    name: &'a OsStr,
    path: u32,
    capabilities: [u32; 2],
}

impl LoaderCache {
    pub fn read(path: &Path) -> Self {
        Self(std::fs::read(path).unwrap_or_default())
    }

    pub fn names(&self) -> impl Iterator<Item = &OsStr> {
        self.entries().map(|entry| entry.name)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.entries().filter_map(|entry| self.string(entry.path).map(Path::new))
    }

    /// The file for `name` that is built for the earliest of `levels`, else the baseline one.
    pub fn find(&self, name: &OsStr, levels: &[&str]) -> Option<&Path> {
        let ranked = self.entries().filter(|entry| entry.name == name).filter_map(|entry| {
            let path = Path::new(self.string(entry.path)?);
            let rank = match entry.capabilities {
                [0, 0] => levels.len(),
                [_, high] if high & IN_HWCAPS_DIRECTORY != 0 => {
                    let directory = path.parent()?;
                    levels.iter().position(|level| directory.ends_with(level))?
                }
                _ => return None,
            };
            Some((rank, path))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, path)| path)
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let count = self.0.strip_prefix(MAGIC).and_then(|rest| rest.first_chunk());
        let count = count.map_or(0, |bytes| u32::from_le_bytes(*bytes));
        let (entries, _) = self.0.get(HEADER_SIZE..).unwrap_or_default().as_chunks::<ENTRY_SIZE>();
        entries.iter().take(count as usize).filter_map(|entry| {
            let words = entry.as_chunks::<4>().0.first_chunk::<6>()?.map(u32::from_le_bytes);
            let [kind, name, path, _, low, high] = words;
            let name = self.string(name)?;
            (kind == X86_64_GLIBC).then_some(Entry { name, path, capabilities: [low, high] })
        })
    }

    fn string(&self, offset: u32) -> Option<&OsStr> {
        let string = CStr::from_bytes_until_nul(self.0.get(offset as usize..)?).ok()?;
        Some(OsStr::from_bytes(string.to_bytes()))
    }
}
