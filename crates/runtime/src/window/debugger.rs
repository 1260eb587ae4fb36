//! Tells a debugger where translated code is, through the interface that gdb has for JITs.

use super::translation::Translation;
use crate::sys::{self, lock};
use bulkhead_abi::description::{
    CODE_SECTION, TABLE_PLACEHOLDER, UNWIND_SECTION, address_field, offset_field,
};
use std::arch::global_asm;
use std::ptr::null_mut;
use std::sync::Mutex;

const REGISTER: u32 = 1;

#[repr(C)]
struct List {
    version: u32,
    action: u32,
    changed: *mut Object,
    first: *mut Object,
}

#[repr(C)]
struct Object {
    next: *mut Object,
    previous: *mut Object,
    start: u64,
    len: u64,
}

// A debugger finds these two by name. They are hidden, so that a JIT in the program keeps its own.
global_asm!(
    ".globl __jit_debug_register_code, __jit_debug_descriptor",
    ".hidden __jit_debug_register_code, __jit_debug_descriptor",
    ".type __jit_debug_register_code, @function",
    "__jit_debug_register_code: ret",
    ".pushsection .data",
    ".p2align 3",
    ".type __jit_debug_descriptor, @object",
    "__jit_debug_descriptor: .quad 1, 0, 0",
    ".popsection",
);

unsafe extern "C" {
    fn __jit_debug_register_code();
    static mut __jit_debug_descriptor: List;
}

/// Lists a translation whose code is at `code`, for good. A failure costs only the names.
pub fn announce(translation: &Translation, code: u64, table_base: u64) {
    static CHANGING: Mutex<()> = Mutex::new(());
    let Some((start, len)) = placed_copy(translation, code, table_base) else { return };
    let _changing = lock(&CHANGING);
    let list = &raw mut __jit_debug_descriptor;
    // SAFETY: only this function uses the list, under the lock, and no object is ever freed.
    unsafe {
        let next = (*list).first;
        let object = Box::into_raw(Box::new(Object { next, previous: null_mut(), start, len }));
        if !next.is_null() {
            (*next).previous = object;
        }
        ((*list).first, (*list).changed, (*list).action) = (object, object, REGISTER);
        __jit_debug_register_code();
    }
}

/// A view of the image, never executable, whose description has this process's addresses.
fn placed_copy(translation: &Translation, code: u64, table_base: u64) -> Option<(u64, u64)> {
    let len = translation.len();
    if len <= translation.header().origins_bytes().end as u64 {
        return None;
    }
    let file = Some((translation.descriptor(), 0));
    // SAFETY: the kernel picks the place, the mapping is private, and the file cannot shrink.
    unsafe {
        let start = sys::map(0, len, libc::PROT_READ | libc::PROT_WRITE, 0, file).ok()?;
        let bytes = std::slice::from_raw_parts_mut(start as *mut u8, len as usize);
        let mut put =
            |at: usize, value: u64| bytes[at..][..8].copy_from_slice(&value.to_le_bytes());
        put(address_field(CODE_SECTION), code);
        put(address_field(UNWIND_SECTION), code);
        let offset = bytes[offset_field(UNWIND_SECTION)..].first_chunk().copied();
        let unwind = offset.and_then(|offset| bytes.get_mut(usize::from_le_bytes(offset)..));
        let unwind = unwind.unwrap_or_default();
        if let Some(at) = unwind.windows(8).take(64).position(|word| word == TABLE_PLACEHOLDER) {
            unwind[at..][..8].copy_from_slice(&table_base.to_le_bytes());
        }
        let _ = sys::call(libc::SYS_mprotect, &[start, len, libc::PROT_READ as u64]);
        Some((start, len))
    }
}
