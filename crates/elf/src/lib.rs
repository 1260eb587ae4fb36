//! Reads and finds libraries, and writes their stand-ins. No file that it reads is ever run.

mod closure;
mod error;
mod file;
mod loader_cache;
mod read;
mod search;
mod system;

pub use closure::{Closure, Member};
pub use error::{Error, FileError};
pub use file::{ElfFile, MappedFile};
pub use read::{Elf, Links};
pub use search::Search;
pub use system::{LOADER, LOADER_NAME};
