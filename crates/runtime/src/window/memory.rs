//! `mmap` and its kin for one window, under a memory limit. No page here is ever executable.

use super::Window;
pub use super::regions::Kind;
use super::regions::{Region, Regions};
use crate::sys::{self, Errno};
use bulkhead_abi::layout::{PAGE, WINDOW_SIZE};
use std::ops::Range;

/// What may be mapped. The ends stay empty so that null pointers and small negative ones fault.
pub const MAPPABLE: Range<u32> = 1 << 20..0xfff0_0000;

pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Below a stack, enough to catch a large frame.
const SCRATCH_GAP: u32 = 16 * PAGE;

pub struct Memory {
    pub(super) regions: Regions,
    pub(super) limit: u64,
    /// New mappings go below this.
    ceiling: u32,
    /// From the start of the heap to the program break.
    pub heap: Range<u32>,
    /// The pages that were mapped, unmapped or protected since the snapshot lie in this range.
    pub(super) changed: Option<Range<u32>>,
}

/// The whole pages that hold `len` bytes at `at`, if they may be mapped.
pub fn pages(at: u64, len: u64) -> sys::Result<Range<u32>> {
    if !at.is_multiple_of(PAGE.into()) || len == 0 {
        return Err(Errno(libc::EINVAL));
    }
    let end = at
        .checked_add(len)
        .filter(|end| at >= MAPPABLE.start.into() && *end <= MAPPABLE.end.into());
    Ok(at as u32..(end.ok_or(Errno(libc::ENOMEM))? as u32).next_multiple_of(PAGE))
}

impl Memory {
    pub fn new(limit: Option<u64>, random: u16) -> Self {
        Self {
            regions: Regions::new(),
            limit: limit.unwrap_or(u64::MAX),
            ceiling: MAPPABLE.end - u32::from(random % 8192) * PAGE,
            heap: 0..0,
            changed: None,
        }
    }

    /// Finds room for `len` bytes that end at or below `below`.
    pub fn find_room(&self, len: u64, below: u32) -> sys::Result<Range<u32>> {
        let len = pages(MAPPABLE.start.into(), len)?.len() as u32;
        let start = self.regions.highest_gap(MAPPABLE.start..self.ceiling.min(below), len);
        start.map(|start| start..start + len).ok_or(Errno(libc::ENOMEM))
    }

    pub fn is_unmapped(&self, range: Range<u32>) -> bool {
        self.regions.within(range).next().is_none()
    }

    pub fn is_mapped(&self, range: Range<u32>) -> bool {
        self.regions.bytes(range.clone(), |_| true) == range.len() as u64
    }

    /// Checks that `range` may change, and become `kind`.
    fn admit(&mut self, range: &Range<u32>, kind: Kind) -> sys::Result<()> {
        if self.regions.bytes(range.clone(), |kind| kind == Kind::Frozen) > 0 {
            return Err(Errno(libc::EPERM));
        }
        let charged = |range| self.regions.bytes(range, |kind| kind == Kind::Charged);
        let over = kind == Kind::Charged
            && self.limit < WINDOW_SIZE
            && charged(MAPPABLE) - charged(range.clone()) + range.len() as u64 > self.limit;
        if over || !self.regions.has_room() {
            return Err(Errno(libc::ENOMEM));
        }
        let changed = self.changed.take().unwrap_or(range.clone());
        self.changed = Some(changed.start.min(range.start)..changed.end.max(range.end));
        Ok(())
    }

    /// Maps private pages, zeroed or from a descriptor and offset.
    pub fn map(
        &mut self,
        window: &Window,
        range: Range<u32>,
        protection: i32,
        file: Option<(i32, u64)>,
    ) -> sys::Result<()> {
        let kind = if protection & libc::PROT_WRITE == 0 { Kind::Free } else { Kind::Charged };
        match file {
            Some(file) => self.map_file_as(window, range, protection, kind, 0, file),
            None => self.map_as(window, range, protection, kind),
        }
    }

    fn map_as(
        &mut self,
        window: &Window,
        range: Range<u32>,
        protection: i32,
        kind: Kind,
    ) -> sys::Result<()> {
        let protection = protection & READ_WRITE;
        self.admit(&range, kind)?;
        window.reservation.map(range.start.into(), range.len() as u64, protection, None)?;
        self.regions.set(range, Some((protection, kind)));
        Ok(())
    }

    /// Maps a file for a whole program. `sharing` is zero or `MAP_SHARED`.
    pub fn map_file(
        &mut self,
        window: &Window,
        range: Range<u32>,
        protection: i32,
        sharing: i32,
        file: (i32, u64),
    ) -> sys::Result<()> {
        self.map_file_as(window, range, protection, Kind::File, sharing, file)
    }

    fn map_file_as(
        &mut self,
        window: &Window,
        range: Range<u32>,
        protection: i32,
        kind: Kind,
        sharing: i32,
        file: (i32, u64),
    ) -> sys::Result<()> {
        let (protection, len) = (protection & READ_WRITE, range.len() as u64);
        self.admit(&range, kind)?;
        window.reservation.map_file(range.start.into(), len, protection, sharing, file)?;
        self.regions.set_file(range, protection, kind);
        Ok(())
    }

    /// `mremap`, to more pages. The kernel's would leave a hole in the window, so this one copies.
    pub fn grow(
        &mut self,
        window: &Window,
        old: Range<u32>,
        len: u64,
        may_move: bool,
    ) -> sys::Result<u32> {
        let is_plain = |part: Region| (part.protection, part.kind) == (READ_WRITE, Kind::Charged);
        if !self.regions.within(old.clone()).all(is_plain) {
            return Err(Errno(libc::ENOMEM));
        }
        let added = pages(old.start.into(), len).map(|new| old.end..new.end);
        if let Some(added) = added.ok().filter(|added| self.is_unmapped(added.clone())) {
            return self.map(window, added, READ_WRITE, None).map(|()| old.start);
        }
        if !may_move {
            return Err(Errno(libc::ENOMEM));
        }
        // With as much room again above it, a block that keeps growing is seldom copied.
        let room = self.find_room(len.saturating_mul(2), u32::MAX);
        let new = pages(room.or_else(|_| self.find_room(len, u32::MAX))?.start.into(), len)?;
        self.map(window, new.clone(), READ_WRITE, None)?;
        let from = window.locate(old.start.into(), old.len() as u64)?;
        window.copy_in(new.start.into(), from, old.len() as u64)?;
        self.unmap(window, old).map(|()| new.start)
    }

    /// Each mapping, with its protection.
    pub fn mappings(&self) -> impl Iterator<Item = (Range<u32>, i32)> {
        self.regions.all().iter().map(|region| (region.range.clone(), region.protection))
    }

    /// Maps a stack or loan area, between two gaps that catch an overflow.
    pub fn map_scratch(&mut self, window: &Window, len: u32) -> sys::Result<Range<u32>> {
        let room = self.find_room((len + SCRATCH_GAP + PAGE).into(), u32::MAX)?;
        self.map(window, room.clone(), libc::PROT_NONE, None)?;
        let range = room.start + SCRATCH_GAP..room.end - PAGE;
        self.map_as(window, range.clone(), READ_WRITE, Kind::Scratch)?;
        Ok(range)
    }

    pub fn unmap_scratch(&mut self, window: &Window, range: Range<u32>) -> sys::Result<()> {
        self.unmap(window, range.start - SCRATCH_GAP..range.end + PAGE)
    }

    /// Makes part of a scratch area ordinary memory, which a snapshot holds.
    pub fn keep(&mut self, window: &Window, range: Range<u32>) -> sys::Result<()> {
        self.protect(window, range, READ_WRITE)
    }

    pub fn unmap(&mut self, window: &Window, range: Range<u32>) -> sys::Result<()> {
        self.admit(&range, Kind::Free)?;
        window.reservation.map(range.start.into(), range.len() as u64, libc::PROT_NONE, None)?;
        self.regions.set(range, None);
        Ok(())
    }

    pub fn protect(
        &mut self,
        window: &Window,
        range: Range<u32>,
        protection: i32,
    ) -> sys::Result<()> {
        if !self.is_mapped(range.clone()) {
            return Err(Errno(libc::ENOMEM));
        }
        let protection = protection & READ_WRITE;
        // Pages that were once writable still hold memory, whatever their protection.
        let were_written = self.regions.bytes(range.clone(), |kind| kind != Kind::Free) > 0;
        let holds_memory = were_written || protection & libc::PROT_WRITE != 0;
        let kind = match holds_memory {
            _ if self.regions.bytes(range.clone(), |kind| kind == Kind::File) > 0 => Kind::File,
            true => Kind::Charged,
            false => Kind::Free,
        };
        self.admit(&range, kind)?;
        let protected = window.set_protection(&range, protection);
        // A failure can leave part of the range changed, so it is charged either way.
        if were_written || self.regions.within(range.clone()).any(|part| part.has_file) {
            self.regions.change(range, protection, kind);
        } else {
            self.regions.set(range, Some((protection, kind)));
        }
        protected
    }

    /// `MADV_DONTNEED`.
    pub fn discard(&mut self, window: &Window, range: Range<u32>) -> sys::Result<()> {
        if self.regions.bytes(range.clone(), |kind| kind == Kind::Frozen) > 0 {
            return Err(Errno(libc::EPERM));
        }
        window.discard(&range)
    }

    /// `brk`: returns the new break, or the old one on failure.
    pub fn set_break(&mut self, window: &Window, wanted: u64) -> u32 {
        if (self.heap.start.into()..=MAPPABLE.end.into()).contains(&wanted) {
            let [old, new] = [self.heap.end, wanted as u32].map(|end| end.next_multiple_of(PAGE));
            let moved = if new > old {
                self.is_unmapped(old..new) && self.map(window, old..new, READ_WRITE, None).is_ok()
            } else {
                new == old || self.unmap(window, new..old).is_ok()
            };
            if moved {
                self.heap.end = wanted as u32;
            }
        }
        self.heap.end
    }
}

impl Window {
    pub(super) fn set_protection(&self, range: &Range<u32>, protection: i32) -> sys::Result<()> {
        self.on_pages(libc::SYS_mprotect, range, protection & READ_WRITE)
    }

    pub(super) fn discard(&self, range: &Range<u32>) -> sys::Result<()> {
        // The first fails if the program has called `mlockall`, and the second on older kernels.
        self.on_pages(libc::SYS_madvise, range, libc::MADV_DONTNEED)
            .or_else(|_| self.on_pages(libc::SYS_madvise, range, libc::MADV_DONTNEED_LOCKED))
    }

    fn on_pages(&self, number: i64, range: &Range<u32>, argument: i32) -> sys::Result<()> {
        let start = self.base() + u64::from(range.start);
        // SAFETY: a 32-bit range lies inside the window, where Rust owns nothing.
        unsafe { sys::call(number, &[start, range.len() as u64, argument as u64]) }.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsRawFd;

    #[test]
    fn each_of_the_kernels_mappings_counts_against_the_limit() {
        let (window, mut memory) = (Window::reserve().unwrap(), Memory::new(None, 0));
        let file = std::fs::File::open("/proc/self/exe").unwrap();
        let all = MAPPABLE.start..MAPPABLE.start + 60 * PAGE;
        for at in all.clone().step_by(PAGE as usize) {
            let file = (!at.is_multiple_of(3 * PAGE)).then_some((file.as_raw_fd(), 0));
            memory.map(&window, at..at + PAGE, libc::PROT_READ, file).unwrap();
        }
        assert_eq!([memory.mappings().count(), window.reservation.accessible().len()], [60; 2]);
        memory.protect(&window, all, READ_WRITE).unwrap();
        assert_eq!([memory.mappings().count(), window.reservation.accessible().len()], [60; 2]);
    }
}
