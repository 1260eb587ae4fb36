//! Keeps translations, stand-ins and copies of Bulkhead's own parts on disk.
//!
//! An entry's name says what it holds, so a sound entry never changes and needs no lock.

mod directory;
mod entry;
mod error;
mod key;

pub use directory::VARIABLE;
pub use entry::{Damage, Entry, is_intact};
pub use error::Error;
pub use key::{Key, Kind};

use std::path::{Path, PathBuf};

pub struct Cache {
    directory: PathBuf,
    has_spare: bool,
    report: fn(&Damage),
}

impl Cache {
    /// Opens the cache that the environment selects. `report` hears of each damaged entry.
    pub fn open(report: fn(&Damage)) -> Result<Self, Error> {
        Ok(Self { directory: directory::selected()?, has_spare: false, report })
    }

    /// Opens the cache in `directory`, which is created if need be.
    pub fn at(directory: &Path, report: fn(&Damage)) -> Result<Self, Error> {
        Ok(Self { directory: directory::prepare(directory)?, has_spare: false, report })
    }

    /// Lets a user who cannot write this cache keep what it lacks in their own.
    pub fn with_spare(self) -> Self {
        Self { has_spare: true, ..self }
    }

    /// Absolute, with no symbolic link in it.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The path of a sound entry. `make` is called only if there is none.
    pub fn get_or_make<B: AsRef<[u8]>, E: From<Error>>(
        &self,
        key: &Key,
        make: impl FnOnce() -> Result<B, E>,
    ) -> Result<PathBuf, E> {
        let path = self.directory.join(key.file_name());
        match Entry::open(&path) {
            Ok(Some(_)) => return Ok(path),
            Ok(None) => {}
            Err(damage) => (self.report)(&damage),
        }
        if self.has_spare && !directory::is_writable(&self.directory) {
            let spare = Self { directory: directory::spare()?, has_spare: false, ..*self };
            return spare.get_or_make(key, make);
        }
        entry::write(&path, make()?.as_ref())
            .map_err(|cause| Error::Write { directory: self.directory.clone(), cause })?;
        Ok(path)
    }

    /// The path of a sound entry that holds `bytes`.
    pub fn keep(&self, kind: Kind, bytes: &[u8]) -> Result<PathBuf, Error> {
        self.get_or_make(&Key::new(kind, &[bytes]), || Ok(bytes))
    }
}
