//! The public part of the loader's record of a mapped object.

use crate::elf::{DT_INIT, DT_NULL, DT_SONAME, DT_STRTAB};
use core::ffi::{CStr, c_char};

/// Only the loader makes these.
#[repr(C)]
pub struct LinkMap {
    base: u64,
    name: *const c_char,
    dynamic: *const [u64; 2],
}

impl LinkMap {
    /// Empty for the program itself.
    pub fn name(&self) -> &CStr {
        // SAFETY: the loader gives every object a name.
        unsafe { CStr::from_ptr(self.name) }
    }

    /// The address of the dynamic section, as the file gives it.
    pub fn dynamic_address(&self) -> u64 {
        (self.dynamic as u64).wrapping_sub(self.base)
    }

    /// As the file gives it: the loader leaves this entry alone.
    pub fn constructor_address(&self) -> Option<u64> {
        self.entry(DT_INIT)
    }

    pub fn soname(&self) -> Option<&[u8]> {
        let (table, offset) = (self.entry(DT_STRTAB)?, self.entry(DT_SONAME)?);
        // The loader adds the base in place, unless the section is read-only. A base can be
        // negative, so the right reading is the one that is nearer to the section.
        let distance = |address: &u64| address.abs_diff(self.dynamic as u64);
        let table = [table, table.wrapping_add(self.base)].into_iter().min_by_key(distance)?;
        // SAFETY: the loader reads this same string whenever it looks for a loaded library.
        Some(unsafe { CStr::from_ptr(table.wrapping_add(offset) as *const c_char) }.to_bytes())
    }

    /// The last entry wins, as it does for the loader.
    fn entry(&self, wanted: u64) -> Option<u64> {
        if self.dynamic.is_null() {
            return None;
        }
        // SAFETY: the loader has walked this section up to its `DT_NULL`.
        let entries = (0..).map(|index| unsafe { self.dynamic.add(index).read_unaligned() });
        let entries = entries.take_while(|&[tag, _]| tag != DT_NULL);
        entries.filter(|&[tag, _]| tag == wanted).last().map(|[_, value]| value)
    }
}
