//! The file that holds one translation: a header page, the code, the branch table in two parts
//! (the cases' entries, and the stock code's), then the origins of copied instructions.
//!
//! Addresses are the ELF file's own virtual addresses. The code sits at a fixed distance from the
//! library, so an image serves any load address without relocation.

use crate::layout::PAGE;
use std::ops::Range;

const MAGIC: [u8; 8] = *b"BHIMAGE1";

/// Where the header is in its page. What comes before belongs to [`crate::description`].
pub const HEADER_OFFSET: usize = 0x800;

/// Fills the code's last page. It is `hlt`, which faults.
pub const FILL: u8 = 0xf4;

/// The highest address that an image may reach, which keeps every direct branch within `rel32`.
pub const MAX_ADDRESS: u32 = 1 << 31;

/// Where an image's parts belong. Every field is a multiple of the page size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The first address that the branch table covers: the start of the stock code.
    pub text_start: u32,
    pub text_len: u32,
    /// The address of the translated code. It lies past all of the library's segments.
    pub code_start: u32,
    pub code_len: u32,
    /// How many addresses just below `code_start` stand for the cases of jump tables. The branch
    /// table covers them too.
    pub cases_len: u32,
    /// In bytes.
    pub origins_len: u32,
}

/// Where the code from `offset` up to the next origin was copied from, in place of a call. They are
/// in order. Nothing verifies them, so their addresses deserve no more trust than the library's own.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Origin {
    pub offset: u32,
    /// Of the stock instruction. Zero if this code is no copy.
    pub address: u32,
    /// What the call would have pushed.
    pub return_address: u32,
}

impl Header {
    /// The code's place in the file.
    pub fn code_bytes(&self) -> Range<usize> {
        PAGE as usize..PAGE as usize + self.code_len as usize
    }

    pub fn cases_start(&self) -> u32 {
        self.code_start - self.cases_len
    }

    /// The place in the file of the cases' entries.
    pub fn cases_bytes(&self) -> Range<usize> {
        let start = self.code_bytes().end;
        start..start + 4 * self.cases_len as usize
    }

    /// The table's place in the file.
    pub fn table_bytes(&self) -> Range<usize> {
        let start = self.cases_bytes().end;
        start..start + 4 * self.text_len as usize
    }

    /// The place in the file of the origins, which are the image's last part.
    pub fn origins_bytes(&self) -> Range<usize> {
        let start = self.table_bytes().end;
        start..start + self.origins_len as usize
    }

    /// The address just past the translated code.
    pub fn end(&self) -> u32 {
        self.code_start + self.code_len
    }

    fn fields(&self) -> [u32; 6] {
        let Self { text_start, text_len, code_start, code_len, cases_len, origins_len } = *self;
        [text_start, text_len, code_start, code_len, cases_len, origins_len]
    }

    fn is_well_formed(&self) -> bool {
        self.fields().iter().all(|field| field % PAGE == 0 && *field < MAX_ADDRESS)
            && self.text_len > 0
            && self.code_len > 0
            && self.cases_len <= self.code_start
            && self.text_start + self.text_len <= self.cases_start()
            && self.end() <= MAX_ADDRESS
    }
}

/// A view of an image's bytes. It says nothing of whether the code is safe.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a> {
    pub header: Header,
    pub code: &'a [u8],
    /// One little-endian word for each byte of stock code: the distance from that byte's address
    /// to its translation's, or zero where an indirect branch must fault.
    pub table: &'a [[u8; 4]],
    /// The same, for each address that stands for a case.
    pub cases: &'a [[u8; 4]],
}

impl<'a> Image<'a> {
    /// Splits an image file into its parts. Bytes after the origins are ignored.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (words, _) = bytes.get(HEADER_OFFSET..)?.strip_prefix(&MAGIC)?.as_chunks::<4>();
        let [text_start, text_len, code_start, code_len, cases_len, origins_len] =
            words.first_chunk()?.map(u32::from_le_bytes);
        let header = Header { text_start, text_len, code_start, code_len, cases_len, origins_len };
        if !header.is_well_formed() || bytes.len() < header.origins_bytes().end {
            return None;
        }
        Some(Self {
            header,
            code: bytes.get(header.code_bytes())?,
            table: bytes.get(header.table_bytes())?.as_chunks().0,
            cases: bytes.get(header.cases_bytes())?.as_chunks().0,
        })
    }

    /// The offset in the code at which the stock instruction at `address` begins.
    pub fn entry(&self, address: u32) -> Option<u32> {
        let index = address.checked_sub(self.header.text_start)?;
        let distance = u32::from_le_bytes(*self.table.get(index as usize)?);
        (distance != 0).then(|| address.wrapping_add(distance).wrapping_sub(self.header.code_start))
    }
}

/// Whether the bytes are meant as an image, sound or not.
pub fn has_magic(bytes: &[u8]) -> bool {
    bytes.get(HEADER_OFFSET..).is_some_and(|header| header.starts_with(&MAGIC))
}

/// Writes an image file. `text` and `code_start` are page-aligned, and each entry pairs an address
/// in `text` with an offset in `code`.
pub fn build(
    text: Range<u32>,
    code_start: u32,
    code: &[u8],
    entries: impl IntoIterator<Item = (u32, u32)>,
) -> Vec<u8> {
    build_with_cases(text, code_start, code, entries, &[])
}

/// Like [`build`], with an offset in `code` for each case that has one. The cases take whole pages
/// of addresses below `code_start`.
pub fn build_with_cases(
    text: Range<u32>,
    code_start: u32,
    code: &[u8],
    entries: impl IntoIterator<Item = (u32, u32)>,
    cases: &[Option<u32>],
) -> Vec<u8> {
    let header = Header {
        text_start: text.start,
        text_len: text.end - text.start,
        code_start,
        // At least one byte of fill, so that nothing runs off the end.
        code_len: (code.len() as u32 + 1).next_multiple_of(PAGE),
        cases_len: (cases.len() as u32).next_multiple_of(PAGE),
        origins_len: 0,
    };
    let mut bytes = vec![0; header.table_bytes().end];
    write_header(&mut bytes, header);

    let (used, rest) = bytes[header.code_bytes()].split_at_mut(code.len());
    used.copy_from_slice(code);
    rest.fill(FILL);

    let (table, _) = bytes[header.table_bytes()].as_chunks_mut::<4>();
    for (address, offset) in entries {
        table[(address - text.start) as usize] = (code_start + offset - address).to_le_bytes();
    }
    let (table, _) = bytes[header.cases_bytes()].as_chunks_mut::<4>();
    for ((entry, case), address) in table.iter_mut().zip(cases).zip(header.cases_start()..) {
        *entry = case.map_or(0, |offset| code_start + offset - address).to_le_bytes();
    }
    bytes
}

/// Adds origins to an image that has just been built.
pub fn add_origins(bytes: &mut Vec<u8>, origins: impl IntoIterator<Item = Origin>) {
    let Some(Image { header, .. }) = Image::parse(bytes) else { return };
    let start = bytes.len();
    let words = origins.into_iter().flat_map(|it| [it.offset, it.address, it.return_address]);
    bytes.extend(words.flat_map(u32::to_le_bytes));
    // The fill reads as origins past the end of the code.
    bytes.resize(bytes.len().next_multiple_of(PAGE as usize), 0xff);
    let origins_len = (bytes.len() - start) as u32;
    write_header(bytes, Header { origins_len, ..header });
}

fn write_header(bytes: &mut [u8], header: Header) {
    let start = [&MAGIC, header.fields().map(u32::to_le_bytes).as_flattened()].concat();
    bytes[HEADER_OFFSET..][..start.len()].copy_from_slice(&start);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_reads_back() {
        let bytes = build(0x1000..0x2000, 0x5000, &[0x90, 0x90], [(0x1010, 1)]);
        let image = Image::parse(&bytes).unwrap();
        assert_eq!(image.code[..3], [0x90, 0x90, FILL]);
        assert_eq!(image.entry(0x1010), Some(1));
        assert_eq!([0xfff, 0x1011, 0x2000].map(|at| image.entry(at)), [None; 3]);
    }

    #[test]
    fn origins_are_part_of_the_image() {
        let mut bytes = build(0x1000..0x2000, 0x5000, &[], []);
        add_origins(&mut bytes, [Origin { offset: 1, address: 2, return_address: 3 }]);
        let origins = &bytes[Image::parse(&bytes).unwrap().header.origins_bytes()];
        assert_eq!(origins[..13], [1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 0xff]);
        assert!(Image::parse(&bytes[..bytes.len() - 1]).is_none());
    }

    #[test]
    fn truncated_and_overlapping_images_are_refused() {
        let bytes = build(0x1000..0x3000, 0x3000, &[], []);
        assert!(Image::parse(&bytes).is_some());
        assert!(Image::parse(&bytes[..bytes.len() - 1]).is_none());
        assert!(Image::parse(&build(0x1000..0x3000, 0x2000, &[], [])).is_none());
    }
}
