//! Reads a hostile ELF file as the loader does, through its program headers alone.

use crate::Error;
use object::LittleEndian as LE;
use object::elf::{self, Dyn64, DynamicTag, FileHeader64, ProgramHeader64, ProgramType};
use object::pod::{self, Pod};
use object::read::elf::{FileHeader, ProgramHeader};
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const MAX_SEGMENTS: usize = 1024;
const MAX_NEEDED: usize = 1024;
const MAX_STRING: usize = 64 << 10;

pub struct Elf<'a> {
    bytes: &'a [u8],
    segments: &'a [ProgramHeader64<LE>],
    dynamic: &'a [Dyn64<LE>],
    strings: &'a [u8],
}

/// What a file tells the loader about itself and its dependencies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Links {
    pub interpreter: Option<PathBuf>,
    pub soname: Option<OsString>,
    pub needed: Vec<OsString>,
    /// Absent if there is a `runpath`, which overrides it.
    pub rpath: Option<OsString>,
    pub runpath: Option<OsString>,
    pub skips_default_directories: bool,
    pub is_program: bool,
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let segments = header(bytes)?
            .program_headers(LE, bytes)
            .map_err(|_| Error::Damaged("its program headers lie outside the file"))?;
        if segments.len() > MAX_SEGMENTS {
            return Err(Error::TooLarge("it has more than 1,024 segments"));
        }
        let mut file = Self { bytes, segments, dynamic: &[], strings: &[] };
        if file.segments(elf::PT_LOAD).next().is_none() {
            return Err(Error::Damaged("it has no loadable segment"));
        }
        if file.segments(elf::PT_LOAD).any(|segment| segment.data(LE, bytes).is_err()) {
            return Err(Error::Damaged("a segment runs past the end of the file"));
        }
        if let Some(segment) = file.segments(elf::PT_DYNAMIC).last() {
            file.dynamic = file
                .dynamic_table(segment.p_vaddr(LE))
                .ok_or(Error::Damaged("its dynamic table is misplaced or has no end"))?;
        }
        if let Some(address) = file.value(elf::DT_STRTAB) {
            file.strings = file
                .value(elf::DT_STRSZ)
                .and_then(|size| file.array(address, size as usize))
                .ok_or(Error::Damaged("its string table lies outside its segments"))?;
        }
        Ok(file)
    }

    pub fn links(&self) -> Result<Links, Error> {
        let text = |offset| Ok(OsStr::from_bytes(self.string(offset)?.to_bytes()).to_owned());
        let optional = |tag| self.value(tag).map(text).transpose();
        if self.values(elf::DT_NEEDED).count() > MAX_NEEDED {
            return Err(Error::TooLarge("it needs more than 1,024 libraries"));
        }
        let runpath = optional(elf::DT_RUNPATH)?;
        let flags = self.value(elf::DT_FLAGS_1).unwrap_or(0);
        Ok(Links {
            interpreter: self.interpreter()?,
            soname: optional(elf::DT_SONAME)?,
            needed: self.values(elf::DT_NEEDED).map(text).collect::<Result<_, _>>()?,
            rpath: optional(elf::DT_RPATH)?.filter(|_| runpath.is_none()),
            runpath,
            skips_default_directories: flags & elf::DF_1_NODEFLIB.0 != 0,
            is_program: header(self.bytes)?.e_type(LE) == elf::ET_EXEC
                || flags & elf::DF_1_PIE.0 != 0,
        })
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.segments(elf::PT_NOTE)
            .filter_map(|segment| segment.notes(LE, self.bytes).ok()?)
            .flat_map(|mut notes| std::iter::from_fn(move || notes.next().ok()?))
            .find(|note| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
            })
            .map(|note| note.desc())
    }

    fn interpreter(&self) -> Result<Option<PathBuf>, Error> {
        let Some(segment) = self.segments(elf::PT_INTERP).next() else { return Ok(None) };
        let path = segment
            .interpreter(LE, self.bytes)
            .map_err(|_| Error::Damaged("the name of its loader is cut short"))?;
        Ok(path.map(|path| OsStr::from_bytes(path).into()))
    }

    fn dynamic_table(&self, address: u64) -> Option<&'a [Dyn64<LE>]> {
        let room = self.bytes_from(address)?.len() / size_of::<Dyn64<LE>>();
        let entries: &[Dyn64<LE>] = self.array(address, room)?;
        let end = entries.iter().position(|entry| entry.d_tag.get(LE) == elf::DT_NULL)?;
        Some(&entries[..end])
    }

    pub(crate) fn segments(
        &self,
        kind: ProgramType,
    ) -> impl Iterator<Item = &'a ProgramHeader64<LE>> {
        self.segments.iter().filter(move |segment| segment.p_type(LE) == kind)
    }

    fn values(&self, tag: DynamicTag) -> impl Iterator<Item = u64> {
        let entries = self.dynamic.iter().filter(move |entry| entry.d_tag.get(LE) == tag);
        entries.map(|entry| entry.d_val.get(LE))
    }

    /// As in the loader, the last of a repeated tag counts.
    pub(crate) fn value(&self, tag: DynamicTag) -> Option<u64> {
        self.values(tag).last()
    }

    /// The file's bytes from a virtual address to the end of its segment.
    pub(crate) fn bytes_from(&self, address: u64) -> Option<&'a [u8]> {
        self.segments(elf::PT_LOAD).find_map(|segment| {
            let offset = address.checked_sub(segment.p_vaddr(LE))?;
            let rest = segment.data(LE, self.bytes).ok()?.get(offset as usize..)?;
            (!rest.is_empty()).then_some(rest)
        })
    }

    pub(crate) fn array<T: Pod>(&self, address: u64, count: usize) -> Option<&'a [T]> {
        Some(pod::slice_from_bytes(self.bytes_from(address)?, count).ok()?.0)
    }

    pub(crate) fn string(&self, offset: u64) -> Result<&'a CStr, Error> {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        match CStr::from_bytes_until_nul(&rest[..rest.len().min(MAX_STRING)]) {
            Ok(string) => Ok(string),
            Err(_) if rest.len() > MAX_STRING => Err(Error::TooLarge("a name is over 64 KiB long")),
            Err(_) => Err(Error::Damaged("a name lies outside its string table")),
        }
    }
}

fn header(bytes: &[u8]) -> Result<&FileHeader64<LE>, Error> {
    match bytes.strip_prefix(&elf::ELFMAG).ok_or(Error::NotElf)? {
        [class, order, ..] if (*class, *order) != (elf::ELFCLASS64.0, elf::ELFDATA2LSB.0) => {
            return Err(Error::WrongClass);
        }
        _ => {}
    }
    let header = FileHeader64::<LE>::parse(bytes)
        .map_err(|_| Error::Damaged("its header is cut short or invalid"))?;
    match (header.e_machine(LE), header.e_type(LE)) {
        (elf::EM_X86_64, elf::ET_DYN | elf::ET_EXEC) => Ok(header),
        (elf::EM_X86_64, _) => Err(Error::NotLoadable),
        (machine, _) => Err(Error::WrongMachine(machine.0)),
    }
}
