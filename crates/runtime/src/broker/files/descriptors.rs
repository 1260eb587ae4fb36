//! A window's descriptors. It names them by its own numbers, never by the host's.

use super::{Access, host, path_of};
use crate::broker::{Refusal, Served};
use crate::sys::{self, Errno};
use std::fs::File;
use std::sync::Arc;

const BAD: Errno = Errno(libc::EBADF);
/// The kernel's limit bounds how many there are, but not the numbers that the window chooses.
const MAX_DESCRIPTORS: usize = 1 << 16;

/// It stays open until the last call that uses it is done, so its number cannot be reused early.
pub struct Open {
    pub file: File,
    /// Bounds what the open mode does not, such as `fchmod`.
    access: Access,
}

impl Open {
    pub fn new(file: File, access: Access) -> Arc<Self> {
        Arc::new(Self { file, access })
    }

    /// It has a host descriptor of its own, because `epoll` tells copies apart by their numbers.
    pub fn copy(&self) -> sys::Result<Arc<Self>> {
        Ok(Self::new(self.file.try_clone()?, self.access))
    }

    pub fn access(&self) -> Access {
        self.access
    }

    pub fn require(&self, access: Access) -> Served<()> {
        if self.access >= access {
            return Ok(());
        }
        // Streams and devices have this much, and no grant adds to it.
        let lacks = (self.access != Access::Write).then_some(access);
        Err(Refusal::Path { path: path_of(&self.file)?, lacks })
    }
}

pub struct Entry {
    open: Arc<Open>,
    /// It has no effect, but programs read it back.
    pub closes_on_exec: bool,
}

impl Entry {
    /// If a call is still using the file, that closes it.
    pub fn close(self) -> sys::Result<()> {
        Arc::into_inner(self.open).map_or(Ok(()), |open| host::close(open.file))
    }
}

#[derive(Default)]
pub struct Descriptors(Vec<Option<Entry>>);

impl Descriptors {
    pub fn entry(&mut self, number: u64) -> sys::Result<&mut Entry> {
        self.0.get_mut(number as u32 as usize).and_then(Option::as_mut).ok_or(BAD)
    }

    pub fn get(&mut self, number: u64) -> sys::Result<Arc<Open>> {
        Ok(self.entry(number)?.open.clone())
    }

    /// Takes the lowest free number from `least` up.
    pub fn add(&mut self, open: Arc<Open>, least: u32, closes_on_exec: bool) -> sys::Result {
        let is_free = |number: &usize| self.0.get(*number).is_none_or(Option::is_none);
        let number = (least as usize..MAX_DESCRIPTORS).find(is_free).ok_or(Errno(libc::EMFILE))?;
        self.place(number as u32, open, closes_on_exec);
        Ok(number as u64)
    }

    /// The size that the kernel's table would have.
    pub fn room(&self) -> usize {
        self.0.len().next_power_of_two().max(64)
    }

    pub fn is_valid(number: u64) -> bool {
        (number as u32 as usize) < MAX_DESCRIPTORS
    }

    /// Returns what had that number. Closing can block, so the caller drops it outside the lock.
    pub fn place(&mut self, number: u32, open: Arc<Open>, closes_on_exec: bool) -> Option<Entry> {
        self.0.resize_with(self.0.len().max(number as usize + 1), || None);
        self.0[number as usize].replace(Entry { open, closes_on_exec })
    }

    pub fn remove(&mut self, first: u32, last: u32) -> Vec<Entry> {
        let entries = self.0.iter_mut().take(last as usize + 1).skip(first as usize);
        entries.filter_map(Option::take).collect()
    }
}
