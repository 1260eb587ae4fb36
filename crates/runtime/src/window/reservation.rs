//! Aligned, inaccessible address space.

use crate::sys::{self, Errno};

pub struct Reservation {
    base: u64,
    size: u64,
    guard: u64,
}

impl Reservation {
    /// Reserves `size` bytes, aligned to `size`, with `guard` more on each side.
    pub fn new(size: u64, guard: u64) -> sys::Result<Self> {
        let room = 2 * (size + guard);
        // SAFETY: the kernel picks the place, and the trimmed ends are part of that new mapping.
        unsafe {
            let start = sys::map(0, room, libc::PROT_NONE, libc::MAP_NORESERVE, None)?;
            let base = (start + guard).next_multiple_of(size);
            let end = base + size + guard;
            sys::unmap(start, base - guard - start);
            sys::unmap(end, start + room - end);
            Ok(Self { base, size, guard })
        }
    }

    /// Like [`Self::new`], at a given place. It fails with `EEXIST` if anything is there.
    pub fn at(base: u64, size: u64, guard: u64) -> sys::Result<Self> {
        claim(base - guard, size + 2 * guard)?;
        Ok(Self { base, size, guard })
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    /// Replaces part of the reservation with fresh pages, or with part of an image. Nothing in it is
    /// ever unmapped, because the host's own mappings could then land in the hole.
    pub fn map(
        &self,
        at: u64,
        len: u64,
        protection: i32,
        image: Option<(i32, u64)>,
    ) -> sys::Result<()> {
        let start = self.locate(at, len)?;
        let flags = libc::MAP_FIXED | libc::MAP_NORESERVE;
        // A library can make the kernel run out of writable memory. If `mmap` fails for that, it
        // may leave a hole; `mprotect` does not.
        let at_first =
            if protection & libc::PROT_WRITE == 0 { protection } else { libc::PROT_NONE };
        // SAFETY: the range is inside the reservation, where Rust owns nothing.
        unsafe { sys::map(start, len, at_first, flags, image) }
            .inspect_err(|_| mend(start, len))?;
        if at_first != protection {
            // SAFETY: as above.
            unsafe { sys::call(libc::SYS_mprotect, &[start, len, protection as u64]) }?;
        }
        Ok(())
    }

    /// Like [`Self::map`], for any file. `sharing` is zero or `MAP_SHARED`. The kernel drops the old
    /// pages before it asks the file, which may refuse. So it is mapped elsewhere, and then moved.
    pub fn map_file(
        &self,
        at: u64,
        len: u64,
        protection: i32,
        sharing: i32,
        file: (i32, u64),
    ) -> sys::Result<()> {
        let start = self.locate(at, len)?;
        let how = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
        // SAFETY: the kernel picks the first place, and the second is inside the reservation.
        unsafe {
            let first = sys::map(0, len, protection, libc::MAP_NORESERVE | sharing, Some(file))?;
            sys::call(libc::SYS_mremap, &[first, len, len, how, start]).map(drop).inspect_err(
                |_| {
                    mend(start, len);
                    sys::unmap(first, len);
                },
            )
        }
    }

    fn locate(&self, at: u64, len: u64) -> sys::Result {
        let fits = at <= self.size && len <= self.size - at;
        if fits { Ok(self.base + at) } else { Err(Errno(libc::ENOMEM)) }
    }
}

/// Reserves a range that must be free.
fn claim(start: u64, len: u64) -> sys::Result<()> {
    claim_with(start, len, libc::MAP_FIXED_NOREPLACE)
}

/// An emulated kernel may ignore the flag, and pick another place.
fn claim_with(start: u64, len: u64, flag: i32) -> sys::Result<()> {
    // SAFETY: the mapping replaces nothing, and nothing uses it if it is in the wrong place.
    unsafe {
        let found = sys::map(start, len, libc::PROT_NONE, flag | libc::MAP_NORESERVE, None)?;
        if found != start {
            sys::unmap(found, len);
            return Err(Errno(libc::EEXIST));
        }
    }
    Ok(())
}

/// A kernel that is out of memory may drop the old pages before it finds that it must fail.
fn mend(start: u64, len: u64) {
    assert!(
        is_mapped(start, len) || claim(start, len).is_ok(),
        "the kernel left a hole in a compartment's address space"
    );
}

fn is_mapped(start: u64, len: u64) -> bool {
    // SAFETY: with this flag, `msync` only asks whether the range is mapped.
    let synced = unsafe { sys::call(libc::SYS_msync, &[start, len, libc::MS_ASYNC as u64]) };
    synced != Err(Errno(libc::ENOMEM))
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` kept, and its owner is done with it.
        unsafe { sys::unmap(self.base - self.guard, self.size + 2 * self.guard) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bulkhead_abi::layout::GUARD;
    use std::ops::Range;
    use std::os::fd::AsRawFd;

    const SIZE: u64 = 1 << 20;

    impl Reservation {
        /// The kernel's accessible mappings in it, with their permissions. There must be no hole,
        /// and nothing accessible in a guard.
        pub fn accessible(&self) -> Vec<(Range<u64>, String)> {
            let whole = self.base - self.guard..self.base + self.size + self.guard;
            assert!(is_mapped(whole.start, whole.end - whole.start));
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            let mapping = |line: &str| {
                let mut words = line.split(['-', ' ']);
                let [start, end] = [(); 2].map(|()| words.next().unwrap());
                let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
                let access = &line.split(' ').nth(1).unwrap()[..3];
                (start < whole.end && end > whole.start && access != "---").then(|| {
                    assert!(start >= self.base && end <= self.base + self.size, "{line}");
                    (start - self.base..end - self.base, access.to_owned())
                })
            };
            maps.lines().filter_map(mapping).collect()
        }
    }

    #[test]
    fn a_place_that_is_taken_is_never_claimed() {
        let taken = Reservation::new(SIZE, GUARD).unwrap();
        // Only the guards would overlap.
        let near = Reservation::at(taken.base + SIZE + GUARD, SIZE, GUARD);
        assert_eq!(near.err(), Some(Errno(libc::EEXIST)));
        assert_eq!(claim_with(taken.base, SIZE, 0), Err(Errno(libc::EEXIST)));
    }

    #[test]
    fn a_file_that_refuses_leaves_the_old_pages() {
        let reservation = Reservation::new(SIZE, GUARD).unwrap();
        reservation.map(0, SIZE, libc::PROT_READ, None).unwrap();
        let file = std::fs::File::open("/proc/version").unwrap();
        assert!(reservation.map_file(0, SIZE, libc::PROT_READ, 0, (file.as_raw_fd(), 0)).is_err());
        assert_eq!(reservation.accessible(), [(0..SIZE, "r--".into())]);
    }

    #[test]
    fn nothing_is_mapped_past_the_end() {
        let reservation = Reservation::new(SIZE, GUARD).unwrap();
        let file = std::fs::File::open("/proc/self/exe").unwrap();
        for (at, len) in [(0, SIZE + 1), (SIZE, 1), (SIZE + 4096, 1), (4096, u64::MAX - 4095)] {
            assert!(reservation.map(at, len, libc::PROT_READ, None).is_err());
            assert!(
                reservation.map_file(at, len, libc::PROT_READ, 0, (file.as_raw_fd(), 0)).is_err()
            );
        }
        assert_eq!(reservation.accessible(), []);
    }
}
