//! Reads and finds libraries, and writes their stand-ins. No file that it reads is ever run.

mod closure;
mod error;
mod exports;
mod file;
mod loader_cache;
mod read;
mod search;
mod stand_in;
mod system;

pub use closure::{Closure, Host, Member};
pub use error::{Error, FileError};
pub use exports::Exports;
pub use file::{ElfFile, MappedFile};
pub use read::{Elf, Links};
pub use search::Search;
pub use stand_in::{NOTE_OWNER, stand_in};
pub use system::{LOADER, LOADER_NAME};
