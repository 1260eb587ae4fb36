//! Memory for the length of one call, with no heap.

use crate::process;
use std::mem::MaybeUninit;
use std::{ptr, slice};

type Body<'a, R> = &'a mut dyn FnMut(&mut [MaybeUninit<usize>]) -> R;

/// Lends at least `words` words. `None` if that is more than `exec` could ever accept.
pub(super) fn with_words<R>(words: usize, body: Body<R>) -> Option<R> {
    Some(match words {
        0..=0x100 => on_stack::<0x100, R>(body),
        0x101..=0x400 => on_stack::<0x400, R>(body),
        _ if process::owns_memory() => mapped(words, body)?,
        // What a vfork child maps would stay in its parent after the `exec`.
        0x401..=0x1000 => on_stack::<0x1000, R>(body),
        0x1001..=0x4000 => on_stack::<0x4000, R>(body),
        0x4001..=0x1_0000 => on_stack::<0x1_0000, R>(body),
        0x1_0001..=0x4_0000 => on_stack::<0x4_0000, R>(body),
        0x4_0001..=0xc_0000 => on_stack::<0xc_0000, R>(body),
        _ => return None,
    })
}

#[inline(never)]
fn on_stack<const WORDS: usize, R>(body: Body<R>) -> R {
    body(&mut [MaybeUninit::uninit(); WORDS])
}

fn mapped<R>(words: usize, body: Body<R>) -> Option<R> {
    let len = words.checked_mul(size_of::<usize>())?;
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the mapping is new and `len` long, and the loan ends before it is unmapped.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), len, access, kind, -1, 0);
        (start != libc::MAP_FAILED).then(|| {
            let result = body(slice::from_raw_parts_mut(start.cast(), words));
            libc::munmap(start, len);
            result
        })
    }
}
