//! `mmap` and its kin, as a window asks for them.

use super::{DENIED, Request};
use crate::sys::{self, Errno};
use crate::window::memory::{Memory, pages};
use crate::window::translation::Translation;
use bulkhead_abi::layout::PAGE;
use std::cell::Cell;
use std::ops::Range;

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
    pub code: Option<Code<'a>>,
}

/// What a library has besides its file.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub name: &'static str,
    pub translation: &'a Translation,
    /// Where the translation was last attached.
    pub bias: &'a Cell<Option<u32>>,
}

impl Code<'_> {
    fn is_attached_at(&self, address: u32) -> bool {
        let header = self.translation.header();
        let start = self.bias.get().map(|bias| bias + header.text_start);
        start.is_some_and(|start| (start..start + header.text_len).contains(&address))
    }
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
    pub fn map(&self, wanted: Mapping, source: Option<Source>) -> sys::Result {
        let sandbox = self.sandbox;
        let code = source.as_ref().and_then(|source| source.code);
        let executable = wanted.protection & libc::PROT_EXEC != 0;
        if executable && code.is_none() {
            return Err(DENIED);
        }
        let mut memory = sandbox.memory();
        let range = self.place(&memory, wanted, code)?;
        let file = source.map(|source| (source.descriptor, wanted.offset));
        memory.map(&sandbox.window, range.clone(), wanted.protection, file)?;
        if let Some(code) = code.filter(|code| executable && !code.is_attached_at(range.start)) {
            let text_start = code.translation.header().text_start;
            let bias = range.start.checked_sub(text_start).ok_or(DENIED)?;
            sandbox.code.attach(code.name, code.translation, bias)?;
            code.bias.set(Some(bias));
        }
        Ok(range.start.into())
    }

    /// Chooses a mapping's pages.
    pub fn place(
        &self,
        memory: &Memory,
        wanted: Mapping,
        code: Option<Code>,
    ) -> sys::Result<Range<u32>> {
        if !wanted.offset.is_multiple_of(PAGE.into()) {
            return Err(Errno(libc::EINVAL));
        }
        let if_free = |at| {
            let range = pages(at, wanted.len)?;
            if memory.is_unmapped(range.clone()) { Ok(range) } else { Err(Errno(libc::EEXIST)) }
        };
        let anywhere = |_| memory.find_room(wanted.len, u32::MAX);
        let with_code = |reach| self.sandbox.place_library(memory, wanted.len, reach);
        if wanted.flags & libc::MAP_FIXED_NOREPLACE != 0 {
            if_free(wanted.at)
        } else if wanted.flags & libc::MAP_FIXED != 0 {
            pages(wanted.at, wanted.len)
        } else if wanted.flags & libc::MAP_32BIT != 0 && code.is_none() {
            memory.find_room(wanted.len, 1 << 31)
        } else if let Some(code) = code {
            // A translation stays attached, so a library that was closed goes back to its place.
            let old = code.bias.get().and_then(|bias| if_free(bias.into()).ok());
            old.map_or_else(|| with_code(code.translation.header().end()), Ok)
        } else if wanted.protection == libc::PROT_NONE
            && wanted.flags & libc::MAP_STACK == 0
            && wanted.len <= LARGEST_ALIGNED_LIBRARY
        {
            with_code(4 * wanted.len as u32).or_else(anywhere)
        } else {
            if_free(wanted.at).or_else(anywhere)
        }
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
