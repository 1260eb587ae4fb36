//! Reads an ELF file's headers, and refuses what is damaged or too large.

use crate::Error;
use bulkhead_abi::image::MAX_ADDRESS;
use bulkhead_abi::layout::PAGE;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use std::ops::Range;

/// The most bytes from the start of the first executable segment to the end of the last.
pub const MAX_TEXT: u32 = 128 << 20;
/// The most program headers.
pub const MAX_SEGMENTS: usize = 256;
/// Gaps between executable segments cost table space that the file's size does not pay for.
const MAX_GAP: usize = 16 << 20;

pub struct Program<'a> {
    pub file: &'a [u8],
    pub headers: &'a [ProgramHeader64<LE>],
    pub sections: &'a [SectionHeader64<LE>],
    /// In address order, with no overlap.
    pub segments: Vec<Segment<'a>>,
    pub entry: u64,
    /// Whether it always loads at the addresses in the file.
    pub is_fixed: bool,
    /// The pages that hold every executable segment.
    pub text: Range<u32>,
    /// The first page past every segment.
    pub end: u32,
}

pub struct Segment<'a> {
    pub address: u32,
    pub bytes: &'a [u8],
    pub is_executable: bool,
    is_writable: bool,
}

impl Segment<'_> {
    pub fn range(&self) -> Range<u32> {
        self.address..self.address + self.bytes.len() as u32
    }
}

impl<'a> Program<'a> {
    fn locate(&self, address: u64) -> Option<(&Segment<'a>, &'a [u8])> {
        let after = self.segments.partition_point(|segment| u64::from(segment.address) <= address);
        let segment = self.segments[..after].last()?;
        Some((segment, segment.bytes.get((address - u64::from(segment.address)) as usize..)?))
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &'a [u8] {
        self.locate(address).map_or(&[], |(_, bytes)| bytes)
    }

    /// Like [`Self::bytes_at`], but empty in writable segments.
    pub fn constants_at(&self, address: u64) -> &'a [u8] {
        match self.locate(address) {
            Some((segment, bytes)) if !segment.is_writable => bytes,
            _ => &[],
        }
    }

    /// Like [`Self::bytes_at`], but empty outside executable segments.
    pub fn code_at(&self, address: u64) -> &'a [u8] {
        match self.locate(address) {
            Some((segment, bytes)) if segment.is_executable => bytes,
            _ => &[],
        }
    }
}

pub fn read(file: &[u8]) -> Result<Program<'_>, Error> {
    let header = FileHeader64::<LE>::parse(file).map_err(|_| {
        if file.starts_with(b"\x7fELF\x02\x01") {
            Error::Damaged("its header is cut short or invalid")
        } else {
            Error::Unsupported
        }
    })?;
    if !header.is_little_endian()
        || header.e_machine(LE) != elf::EM_X86_64
        || ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(LE))
    {
        return Err(Error::Unsupported);
    }
    let headers = header
        .program_headers(LE, file)
        .map_err(|_| Error::Damaged("its program headers are cut short or invalid"))?;
    if headers.len() > MAX_SEGMENTS {
        return Err(Error::TooLarge("it has more than 256 program headers"));
    }
    let (segments, end) = segments(headers, file)?;
    let sections = header
        .section_headers(LE, file)
        .map_err(|_| Error::Damaged("its section headers are cut short or invalid"))?;
    let text = text(&segments, file)?;
    Ok(Program {
        file,
        headers,
        sections,
        segments,
        entry: header.e_entry(LE),
        is_fixed: header.e_type(LE) == elf::ET_EXEC,
        text,
        end: end.next_multiple_of(PAGE),
    })
}

/// The loadable segments, and the address past the last.
fn segments<'a>(
    headers: &[ProgramHeader64<LE>],
    file: &'a [u8],
) -> Result<(Vec<Segment<'a>>, u32), Error> {
    let mut segments = Vec::new();
    let mut end = 0;
    let mut total = 0;
    for header in headers.iter().filter(|header| header.p_type(LE) == elf::PT_LOAD) {
        let (address, size) = (header.p_vaddr(LE), header.p_memsz(LE));
        let bytes =
            header.data(LE, file).map_err(|_| Error::Damaged("a segment lies past its end"))?;
        total += bytes.len();
        if address < end || size < bytes.len() as u64 || total > file.len() + MAX_GAP {
            return Err(Error::Damaged("its segments overlap or are out of order"));
        }
        end = address.saturating_add(size);
        if end > u64::from(MAX_ADDRESS - 2 * PAGE) {
            return Err(Error::TooLarge("its segments reach past 2 GiB"));
        }
        let is_executable = header.p_flags(LE).contains(elf::PF_X) && !bytes.is_empty();
        let is_writable = header.p_flags(LE).contains(elf::PF_W);
        segments.push(Segment { address: address as u32, bytes, is_executable, is_writable });
    }
    if end == 0 {
        return Err(Error::Damaged("it has nothing to load"));
    }
    Ok((segments, end as u32))
}

fn text(segments: &[Segment], file: &[u8]) -> Result<Range<u32>, Error> {
    let executable = segments.iter().filter(|segment| segment.is_executable).map(Segment::range);
    // A table is never empty, so a file with no code gets one page of absent entries.
    let first = segments[0].address.saturating_sub(1);
    let span = executable.reduce(|a, b| a.start..b.end).unwrap_or(first..first + 1);
    if span.len() > MAX_TEXT as usize {
        return Err(Error::TooLarge("its code spans more than 128 MiB"));
    }
    if span.len() > file.len() + MAX_GAP {
        return Err(Error::TooLarge("its executable segments lie more than 16 MiB apart"));
    }
    Ok(span.start / PAGE * PAGE..span.end.next_multiple_of(PAGE))
}
