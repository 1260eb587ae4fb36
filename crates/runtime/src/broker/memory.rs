//! `mmap` and its kin, as a window asks for them.

use super::{DENIED, Request};
use crate::sys::{self, Errno};
use crate::window::memory::pages;
use crate::window::translation::Translation;
use bulkhead_abi::layout::PAGE;
use std::cell::Cell;

/// The loader reserves this way for a library with a large alignment, before naming the file.
const LARGEST_ALIGNED_LIBRARY: u64 = 48 << 20;

/// The arguments of `mmap`.
#[derive(Clone, Copy)]
pub struct Mapping {
    pub at: u64,
    pub len: u64,
    pub protection: i32,
    pub flags: i32,
    pub descriptor: i32,
    pub offset: u64,
}

impl Mapping {
    pub fn is_anonymous(&self) -> bool {
        self.flags & libc::MAP_ANONYMOUS != 0
    }

    /// Whether the loader is mapping a library. No one else sets this flag.
    pub fn is_library(&self) -> bool {
        self.flags & libc::MAP_DENYWRITE != 0
    }
}

/// The file behind a mapping.
pub struct Source<'a> {
    /// The host's descriptor.
    pub descriptor: i32,
    /// For a library: its name, its translation, and whether that is attached yet.
    pub code: Option<(&'static str, &'a Translation, &'a Cell<bool>)>,
}

impl Request<'_> {
    pub fn mapping(&self) -> Mapping {
        let [at, len, protection, flags, descriptor, offset] = self.arguments;
        Mapping {
            at,
            len,
            protection: protection as i32,
            flags: flags as i32,
            descriptor: descriptor as i32,
            offset,
        }
    }

    /// Every mapping is private and none is executable. When the loader maps a library's code,
    /// the stock bytes become readable and the translation is attached beside them.
    pub fn map(&self, source: Option<Source>) -> sys::Result {
        let (sandbox, wanted) = (self.sandbox, self.mapping());
        let code = source.as_ref().and_then(|source| source.code);
        let executable = wanted.protection & libc::PROT_EXEC != 0;
        if executable && code.is_none() {
            return Err(DENIED);
        }
        let mut memory = sandbox.memory();
        let range = if wanted.flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) != 0 {
            pages(wanted.at, wanted.len)?
        } else if let Some((_, translation, _)) = code {
            sandbox.place_library(&memory, wanted.len, translation.header().end())?
        } else if wanted.protection == libc::PROT_NONE && wanted.len <= LARGEST_ALIGNED_LIBRARY {
            let roomy = sandbox.place_library(&memory, wanted.len, 4 * wanted.len as u32);
            roomy.or_else(|_| memory.find_room(wanted.len, u32::MAX))?
        } else {
            memory.find_room(wanted.len, u32::MAX)?
        };
        if wanted.flags & libc::MAP_FIXED_NOREPLACE != 0 && !memory.is_unmapped(range.clone()) {
            return Err(Errno(libc::EEXIST));
        }
        if !wanted.offset.is_multiple_of(PAGE.into()) {
            return Err(Errno(libc::EINVAL));
        }
        let file = source.map(|source| (source.descriptor, wanted.offset));
        memory.map(&sandbox.window, range.clone(), wanted.protection, file)?;
        if let Some((name, translation, attached)) = code.filter(|_| executable)
            && !attached.replace(true)
        {
            let bias = range.start.checked_sub(translation.header().text_start).ok_or(DENIED)?;
            sandbox.code.attach(name, translation, bias)?;
        }
        Ok(range.start.into())
    }

    pub(super) fn unmap(&self) -> sys::Result {
        let [at, len, ..] = self.arguments;
        self.sandbox.memory().unmap(&self.sandbox.window, pages(at, len)?).map(|()| 0)
    }

    pub(super) fn protect(&self) -> sys::Result {
        let [at, len, protection, ..] = self.arguments;

        if len == 0 {
            return Ok(0);
        }
        self.sandbox
            .memory()
            .protect(&self.sandbox.window, pages(at, len)?, protection as i32)
            .map(|()| 0)
    }

    pub(super) fn advise(&self) -> sys::Result {
        let [at, len, advice, ..] = self.arguments;
        match advice as i32 {
            _ if len == 0 => Ok(0),
            libc::MADV_DONTNEED => {
                self.sandbox.memory().discard(&self.sandbox.window, pages(at, len)?).map(|()| 0)
            }
            // Hints, which may be ignored.
            libc::MADV_NORMAL..=libc::MADV_WILLNEED | libc::MADV_FREE => Ok(0),
            libc::MADV_HUGEPAGE
            | libc::MADV_NOHUGEPAGE
            | libc::MADV_DONTDUMP
            | libc::MADV_DODUMP => Ok(0),
            _ => Err(Errno(libc::EINVAL)),
        }
    }
}
