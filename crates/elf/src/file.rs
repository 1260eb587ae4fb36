//! Files on disk, mapped for reading.

use crate::{Elf, Error, FileError, Links};
use bulkhead_abi::plan::Identity;
use memmap2::Mmap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub struct MappedFile {
    /// Absolute, with its symbolic links kept: `$ORIGIN` is its directory.
    pub path: PathBuf,
    pub metadata: Metadata,
    bytes: Mmap,
}

impl MappedFile {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let unreadable = |error| Error::Unreadable(error).at(path);
        // Opening a FIFO would otherwise wait for a writer.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let file = file.map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(Error::NotRegular.at(path));
        }
        // SAFETY: the mapping is only read, with every access bounds-checked. Like the loader, we
        // rely on whoever may write the file not to truncate it meanwhile.
        let bytes = unsafe { Mmap::map(&file) }.map_err(unreadable)?;
        Ok(Self { path: std::path::absolute(path).map_err(unreadable)?, metadata, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn identity(&self) -> Identity {
        Identity::from(&self.metadata)
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        let inode = |file: &Self| (file.metadata.dev(), file.metadata.ino());
        inode(self) == inode(other)
    }
}

/// A file whose headers and dynamic table are sound.
pub struct ElfFile {
    pub file: MappedFile,
    pub links: Links,
}

impl ElfFile {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Self::new(MappedFile::open(path)?)
    }

    pub fn new(file: MappedFile) -> Result<Self, FileError> {
        match Elf::parse(file.bytes()).and_then(|elf| elf.links()) {
            Ok(links) => Ok(Self { file, links }),
            Err(error) => Err(error.at(file.path)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// Its SONAME, or its file name if it has none.
    pub fn name(&self) -> &OsStr {
        self.links.soname.as_deref().or(self.path().file_name()).unwrap_or_default()
    }
}
