//! Copies of a library's constant strings and tables, which hosts keep pointers to for ever.

use crate::fault::{Cause, Failure};
use crate::sys::lock;
use crate::window::Window;
use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::Mutex;

/// What a message field says after a failed call.
pub const FAILURE: &CStr = c"the sealed library failed";

/// A library that invents new constants without end must not exhaust the host.
const MAX_WORDS: usize = (16 << 20) / 8;
/// What the set spends on each copy.
const OVERHEAD_WORDS: usize = 8;

pub struct Lasting {
    /// In words, so that a table of any scalar is aligned.
    copies: BTreeSet<&'static [u64]>,
    words: usize,
}

pub static LASTING: Mutex<Lasting> = Mutex::new(Lasting { copies: BTreeSet::new(), words: 0 });

/// The host's address for a lasting copy of the string at `at`.
#[inline]
pub fn string(window: &Window, at: u64, max: u32) -> Result<u64, Failure> {
    if at == 0 { Ok(0) } else { copy_string(window, at, max) }
}

#[cold]
fn copy_string(window: &Window, at: u64, max: u32) -> Result<u64, Failure> {
    let mut room = vec![0; max as usize + 1];
    let len = window.read_string(at, &mut room)?.len();
    keep(room.get(..=len).ok_or(&Cause::Lie("it returned a string that is too long"))?)
}

pub fn bytes(window: &Window, at: u64, size: u32) -> Result<u64, Failure> {
    if at == 0 {
        return Ok(0);
    }
    let mut room = vec![0; size as usize];
    window.read_bytes(at, &mut room)?;
    keep(&room)
}

fn keep(bytes: &[u8]) -> Result<u64, Failure> {
    let word = |chunk: &[u8]| chunk.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
    let words: Vec<u64> = bytes.chunks(8).map(word).collect();
    let mut lasting = lock(&LASTING);
    if let Some(copy) = lasting.copies.get(words.as_slice()) {
        return Ok(copy.as_ptr() as u64);
    }
    if lasting.words + words.len() > MAX_WORDS {
        return Err(&Cause::Lie("it has returned more than 16 MiB of different constants"));
    }
    let copy = &*words.leak();
    lasting.words += copy.len() + OVERHEAD_WORDS;
    lasting.copies.insert(copy);
    Ok(copy.as_ptr() as u64)
}
