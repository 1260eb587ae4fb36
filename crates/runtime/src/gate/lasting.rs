//! Copies of a library's constant strings and tables, which hosts keep pointers to for ever.

use crate::compartment::Visit;
use crate::fault::{Cause, Failure};
use crate::sys::lock;
use bulkhead_abi::contract::Returns;
use std::collections::BTreeSet;
use std::ffi::CStr;

/// What a message field says after a failed call.
pub const FAILURE: &CStr = c"the sealed library failed";

/// A library that invents new constants without end must not exhaust the host.
const MAX_WORDS: usize = (16 << 20) / 8;
/// What the set spends on each copy.
const OVERHEAD_WORDS: usize = 8;
/// What a message field says once messages have used up half of the room.
const UNKEPT: &CStr = c"the sealed library gave too many different messages";

#[derive(Default)]
pub struct Lasting {
    /// In words, so that a table of any scalar is aligned.
    copies: BTreeSet<&'static [u64]>,
    words: usize,
}

/// The host's address for a lasting copy of a field's message. There is always one.
#[inline]
pub fn message(visit: &Visit, at: u64, max: u32) -> Result<u64, Failure> {
    if at == 0 {
        return Ok(0);
    }
    let copy = keep(visit, &read_string(visit, at, max)?, MAX_WORDS / 2);
    Ok(copy.unwrap_or(UNKEPT.as_ptr() as u64))
}

/// The host's address for a lasting copy of the constant that a function returned.
#[cold]
pub fn result(visit: &Visit, returns: &Returns, at: u64) -> Result<u64, Failure> {
    let bytes = match *returns {
        Returns::String { max } if at != 0 => read_string(visit, at, max)?,
        Returns::Bytes { size } if at != 0 => {
            let mut room = vec![0; size as usize];
            visit.window().read_bytes(at, &mut room)?;
            room
        }
        _ => return Ok(at),
    };
    keep(visit, &bytes, MAX_WORDS)
        .ok_or(&Cause::Lie("it has returned more than 16 MiB of different constants"))
}

/// With its terminator.
#[cold]
fn read_string(visit: &Visit, at: u64, max: u32) -> Result<Vec<u8>, Failure> {
    let mut room = vec![0; max as usize + 1];
    let len = visit.window().read_string(at, &mut room)?.len();
    Ok(room.get(..=len).ok_or(&Cause::Lie("it returned a string that is too long"))?.to_vec())
}

#[cold]
fn keep(visit: &Visit, bytes: &[u8], limit: usize) -> Option<u64> {
    let word = |chunk: &[u8]| chunk.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
    let words: Vec<u64> = bytes.chunks(8).map(word).collect();
    let mut lasting = lock(&visit.compartment.lasting);
    if let Some(copy) = lasting.copies.get(words.as_slice()) {
        return Some(copy.as_ptr() as u64);
    }
    if lasting.words + words.len() > limit {
        return None;
    }
    let copy = &*words.leak();
    lasting.words += copy.len() + OVERHEAD_WORDS;
    lasting.copies.insert(copy);
    Some(copy.as_ptr() as u64)
}
