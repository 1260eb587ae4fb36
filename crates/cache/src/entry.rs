//! One file of the cache: its content, then a trailer that shows damage.
//!
//! The loader, `Image::parse` and postcard all ignore trailing bytes.

use crate::directory::{OTHERS_WRITE, is_trusted_owner};
use memmap2::{Mmap, MmapOptions};
use rustix::fs::OFlags;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use twox_hash::XxHash3_64;

const MAGIC: [u8; 8] = *b"BHCACHE1";
const TRAILER_SIZE: usize = 16;
/// Every entry may be read and run. The directory decides who can reach it.
const READ_AND_RUN: u32 = 0o555;

#[derive(Debug, thiserror::Error)]
#[error("the cache entry {path:?} is damaged: {cause}")]
pub struct Damage {
    pub path: PathBuf,
    pub cause: String,
}

/// An entry whose checksum is right.
pub struct Entry(Mmap);

impl Entry {
    /// Returns `None` if there is no such file.
    pub fn open(path: &Path) -> Result<Option<Self>, Damage> {
        match Self::check(path) {
            Ok(entry) => Ok(Some(entry)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Damage { path: path.to_owned(), cause: error.to_string() }),
        }
    }

    pub fn content(&self) -> &[u8] {
        &self.0[..self.0.len() - TRAILER_SIZE]
    }

    fn check(path: &Path) -> io::Result<Self> {
        let require = |holds, cause| if holds { Ok(()) } else { Err(io::Error::other(cause)) };
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        let metadata = file.metadata()?;
        require(metadata.is_file(), "it is not a regular file")?;
        require(is_trusted_owner(metadata.uid()), "it belongs to another user")?;
        require(metadata.mode() & OTHERS_WRITE == 0, "other users can write to it")?;
        require(
            metadata.mode() & READ_AND_RUN == READ_AND_RUN,
            "it has lost some of its permissions",
        )?;

        // SAFETY: only this user or root can write the file, and Bulkhead only ever replaces it.
        let bytes = unsafe { MmapOptions::new().populate().map(&file) }?;
        let Some((content, found)) = bytes.split_last_chunk::<TRAILER_SIZE>() else {
            return Err(io::Error::other("it is cut short"));
        };
        require(found.ends_with(&MAGIC), "it is cut short, or its end is overwritten")?;
        require(found == trailer(path, content).as_flattened(), "its checksum is wrong")?;
        Ok(Self(bytes))
    }
}

/// Whether `bytes` are what was written to `path`. It does not allocate.
pub fn is_intact(path: &Path, bytes: &[u8]) -> bool {
    let parts = bytes.split_last_chunk::<TRAILER_SIZE>();
    parts.is_some_and(|(content, found)| found == trailer(path, content).as_flattened())
}

/// The checksum covers the name too, so one entry cannot pass for another.
fn trailer(path: &Path, content: &[u8]) -> [[u8; 8]; 2] {
    let name = XxHash3_64::oneshot(path.file_name().unwrap_or_default().as_bytes());
    [(name ^ XxHash3_64::oneshot(content)).to_le_bytes(), MAGIC]
}

/// Writes all of an entry or nothing. There is no `fsync`: the trailer shows what a crash lost.
pub(crate) fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.as_file_mut().write_all(content)?;
    file.as_file_mut().write_all(trailer(path, content).as_flattened())?;
    file.as_file().set_permissions(Permissions::from_mode(READ_AND_RUN | 0o200))?;
    // Closed before it gets its name, because a file that is open for writing cannot be run.
    Ok(file.into_temp_path().persist(path)?)
}
