//! Reads a library's name and notes from its file. An ordinary SONAME takes three reads.

use crate::sys::Descriptor;
use core::ffi::CStr;

pub const DT_NULL: u64 = 0;
pub const DT_STRTAB: u64 = 5;
pub const DT_INIT: u64 = 12;
pub const DT_SONAME: u64 = 14;
/// The longest file name, with its NUL.
pub const LONGEST_NAME: usize = 256;

const PT_LOAD: u64 = 1;
const PT_DYNAMIC: u64 = 2;
const PT_NOTE: u64 = 4;
const ELFCLASS64: u8 = 2;
const EM_X86_64: u64 = 62;
const HEADER_LEN: usize = 64;
const SEGMENT_LEN: usize = 56;
const DYNAMIC_ENTRY_LEN: usize = 16;
const NOTE_HEADER_LEN: usize = 12;
const CHUNK_LEN: usize = 1024;

#[allow(clippy::large_enum_variant, reason = "there is no heap")]
pub enum Candidate {
    /// The loader will pass over it: it cannot be opened, or is for another processor.
    Skipped,
    Damaged,
    Native(Elf),
}

pub struct Elf {
    file: Descriptor,
    start: [u8; CHUNK_LEN],
    start_len: usize,
}

struct Segment {
    kind: u64,
    offset: u64,
    address: u64,
    len: u64,
}

/// The little-endian number in `bytes[at..at + len]`.
fn number(bytes: &[u8], at: usize, len: usize) -> u64 {
    bytes.iter().skip(at).take(len).rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Elf {
    pub fn open(path: &CStr) -> Candidate {
        let Some(file) = Descriptor::open(path) else { return Candidate::Skipped };
        let mut start = [0; CHUNK_LEN];
        let start_len = file.read_at(0, &mut start).map_or(0, <[u8]>::len);
        if start_len < HEADER_LEN || !start.starts_with(b"\x7fELF") {
            Candidate::Damaged
        } else if start[4] != ELFCLASS64 || number(&start, 18, 2) != EM_X86_64 {
            Candidate::Skipped
        } else {
            Candidate::Native(Self { file, start, start_len })
        }
    }

    pub fn soname<'a>(&self, buffer: &'a mut [u8; LONGEST_NAME]) -> Option<&'a [u8]> {
        let [table, name] = self.entries([DT_STRTAB, DT_SONAME])?;
        let text = self.file.read_at(self.offset_of(table?.checked_add(name?)?)?, buffer)?;
        CStr::from_bytes_until_nul(text).ok().map(CStr::to_bytes)
    }

    pub fn dynamic_address(&self) -> Option<u64> {
        self.segments(PT_DYNAMIC).last().map(|segment| segment.address)
    }

    pub fn constructor_address(&self) -> Option<u64> {
        self.entries([DT_INIT])?[0]
    }

    /// `owner` includes its NUL.
    pub fn has_note(&self, owner: &[u8]) -> bool {
        self.segments(PT_NOTE).any(|segment| {
            let mut buffer = [0; CHUNK_LEN];
            let buffer = &mut buffer[..CHUNK_LEN.min(segment.len as usize)];
            let mut notes = self.file.read_at(segment.offset, buffer).unwrap_or_default();
            while let Some((header, body)) = notes.split_at_checked(NOTE_HEADER_LEN) {
                let [owner_len, data_len] = [0, 4].map(|at| number(header, at, 4) as usize);
                if body.get(..owner_len) == Some(owner) {
                    return true;
                }
                let len = owner_len.next_multiple_of(4) + data_len.next_multiple_of(4);
                notes = body.get(len..).unwrap_or_default();
            }
            false
        })
    }

    /// The last value that the dynamic table has for each tag.
    fn entries<const N: usize>(&self, tags: [u64; N]) -> Option<[Option<u64>; N]> {
        let mut offset = self.offset_of(self.dynamic_address()?)?;
        let mut values = [None; N];
        let mut buffer = [0; CHUNK_LEN];
        loop {
            let chunk = self.file.read_at(offset, &mut buffer).filter(|chunk| !chunk.is_empty())?;
            for entry in chunk.chunks_exact(DYNAMIC_ENTRY_LEN) {
                let tag = number(entry, 0, 8);
                if tag == DT_NULL {
                    return Some(values);
                }
                if let Some(index) = tags.iter().position(|&wanted| wanted == tag) {
                    values[index] = Some(number(entry, 8, 8));
                }
            }
            offset += CHUNK_LEN as u64;
        }
    }

    fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments(PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.address).filter(|&at| at < segment.len)?;
            segment.offset.checked_add(within)
        })
    }

    fn segments(&self, kind: u64) -> impl Iterator<Item = Segment> {
        let (table, count) = (number(&self.start, 32, 8), number(&self.start, 56, 2));
        (0..count)
            .map_while(move |index| self.segment_at(table.checked_add(index * SEGMENT_LEN as u64)?))
            .filter(move |segment| segment.kind == kind)
    }

    fn segment_at(&self, offset: u64) -> Option<Segment> {
        let mut buffer = [0; SEGMENT_LEN];
        let known = self.start[..self.start_len].get(offset as usize..);
        let bytes = match known.and_then(|rest| rest.get(..SEGMENT_LEN)) {
            Some(bytes) => bytes,
            None => self.file.read_at(offset, &mut buffer)?.get(..SEGMENT_LEN)?,
        };
        let [offset, address, len] = [8, 16, 32].map(|at| number(bytes, at, 8));
        Some(Segment { kind: number(bytes, 0, 4), offset, address, len })
    }
}
