//! Aligned, inaccessible address space.

use crate::sys;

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
        let flags = libc::MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE;
        // SAFETY: the mapping replaces nothing.
        unsafe { sys::map(base - guard, size + 2 * guard, libc::PROT_NONE, flags, None) }?;
        Ok(Self { base, size, guard })
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    /// Replaces part of the reservation. Nothing in it is ever unmapped, because the host's own
    /// mappings could then land in the hole.
    pub fn map(
        &self,
        at: u64,
        len: u64,
        protection: i32,
        file: Option<(i32, u64)>,
    ) -> sys::Result<()> {
        self.map_with(at, len, protection, 0, file)
    }

    /// `sharing` is zero or `MAP_SHARED`.
    pub fn map_with(
        &self,
        at: u64,
        len: u64,
        protection: i32,
        sharing: i32,
        file: Option<(i32, u64)>,
    ) -> sys::Result<()> {
        if at > self.size || len > self.size - at {
            return Err(sys::Errno(libc::ENOMEM));
        }
        let flags = libc::MAP_FIXED | libc::MAP_NORESERVE | sharing;
        // A library can make the kernel run out of writable memory. If `mmap` fails for that, it
        // may leave a hole; `mprotect` does not.
        let at_first =
            if protection & libc::PROT_WRITE == 0 { protection } else { libc::PROT_NONE };
        // SAFETY: the range is inside the reservation, where Rust owns nothing.
        let mapped = unsafe { sys::map(self.base + at, len, at_first, flags, file) };
        mapped.inspect_err(|_| self.mend(at, len))?;
        if at_first != protection {
            // SAFETY: as above.
            unsafe { sys::call(libc::SYS_mprotect, &[self.base + at, len, protection as u64]) }?;
        }
        Ok(())
    }

    /// Kernels before 6.12 may drop the old pages before they find that they must fail.
    fn mend(&self, at: u64, len: u64) {
        let start = self.base + at;
        let flags = libc::MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE;
        // SAFETY: `msync` only asks whether the range is mapped, and the `mmap` replaces nothing.
        let whole = unsafe {
            sys::call(libc::SYS_msync, &[start, len, libc::MS_ASYNC as u64])
                != Err(sys::Errno(libc::ENOMEM))
                || sys::map(start, len, libc::PROT_NONE, flags, None).is_ok()
        };
        assert!(whole, "the kernel left a hole in a compartment's address space");
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` kept, and its owner is done with it.
        unsafe { sys::unmap(self.base - self.guard, self.size + 2 * self.guard) };
    }
}
