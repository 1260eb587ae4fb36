//! What a file's metadata says about its code. Any of it may be missing, and none of it can fail.

use crate::read::{Program, Segment};
use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, UnwindSection};
use iced_x86::{Code, Instruction};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Rela64, Relr64, Sym64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, RelrIterator, SectionHeader, Sym};
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct Hints {
    /// Where instructions may be, in order and with no overlap.
    pub extents: Vec<Range<u32>>,
    /// What `.eh_frame` describes, in order and with no overlap.
    pub frames: Vec<Range<u32>>,
    /// Addresses that are sure to start an instruction.
    pub starts: Vec<u64>,
    /// Stored addresses of executable bytes, in order of where they are stored.
    pub pointers: Vec<Pointer>,
    /// Executable bytes that the loader overwrites, in order.
    pub patched: Vec<u64>,
    /// The words that the loader binds to functions by name, by their place.
    pub imports: BTreeMap<u64, Import>,
    pub uses_tls_descriptors: bool,
}

#[derive(Clone, Copy)]
pub struct Import {
    /// Where this file defines the function. Another file's definition may still win.
    pub own: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pointer {
    pub place: u64,
    pub target: u64,
}

impl Hints {
    /// What a call or jump through the GOT names.
    pub fn import(&self, instruction: &Instruction) -> Option<Import> {
        let is_branch = matches!(instruction.code(), Code::Call_rm64 | Code::Jmp_rm64);
        let is_plain = instruction.is_ip_rel_memory_operand() && !instruction.has_segment_prefix();
        let place = (is_branch && is_plain).then(|| instruction.memory_displacement64())?;
        self.imports.get(&place).copied()
    }

    pub fn frame_at(&self, address: u64) -> Option<&Range<u32>> {
        containing(&self.frames, address)
    }

    pub fn may_be_code(&self, address: u64) -> bool {
        containing(&self.extents, address).is_some()
    }

    pub fn is_patched(&self, bytes: Range<u64>) -> bool {
        let first = self.patched.partition_point(|place| *place < bytes.start);
        self.patched.get(first).is_some_and(|place| *place < bytes.end)
    }
}

fn containing(ranges: &[Range<u32>], address: u64) -> Option<&Range<u32>> {
    let first = ranges.partition_point(|range| u64::from(range.end) <= address);
    ranges.get(first).filter(|range| u64::from(range.start) <= address)
}

pub fn gather(program: &Program) -> Hints {
    let mut hints = Hints {
        extents: extents(program),
        frames: tidy(program, frames(program).unwrap_or_default()),
        ..Hints::default()
    };
    hints.starts.push(program.entry);
    hints.starts.extend(hints.frames.iter().map(|frame| u64::from(frame.start)));
    hints.starts.extend(symbols(program));
    hints.starts.retain(|start| *start != 0);
    relocations(program, &mut hints);
    if program.is_fixed {
        hints.pointers.extend(program.segments.iter().flat_map(|data| words(program, data)));
    }
    hints.pointers.sort_unstable();
    hints.patched.sort_unstable();
    hints
}

/// Turns starts and lengths into ordered, separate ranges of executable bytes.
fn tidy(program: &Program, mut spans: Vec<(u64, u64)>) -> Vec<Range<u32>> {
    spans.sort_unstable();
    let mut ranges: Vec<Range<u32>> = Vec::new();
    for (start, length) in spans {
        let length = length.min(program.code_at(start).len() as u64);
        if length > 0 && ranges.last().is_none_or(|last| u64::from(last.end) <= start) {
            ranges.push(start as u32..(start + length) as u32);
        }
    }
    ranges
}

fn extents(program: &Program) -> Vec<Range<u32>> {
    let code = program.sections.iter().filter(|it| it.sh_flags(LE).contains(elf::SHF_EXECINSTR));
    let sections = tidy(program, code.map(|it| (it.sh_addr(LE), it.sh_size(LE))).collect());
    if !sections.is_empty() {
        return sections;
    }
    program.segments.iter().filter(|segment| segment.is_executable).map(Segment::range).collect()
}

fn indexed_frames(program: &Program) -> Option<u64> {
    let header = program.headers.iter().find(|it| it.p_type(LE) == elf::PT_GNU_EH_FRAME)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.p_vaddr(LE));
    let index = EhFrameHdr::new(program.bytes_at(header.p_vaddr(LE)), gimli::LittleEndian);
    index.parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()
}

/// Static programs have no index.
fn named_frames(program: &Program) -> Option<u64> {
    let sections = FileHeader64::<LE>::parse(program.file).ok()?.sections(LE, program.file).ok()?;
    Some(sections.section_by_name(LE, b".eh_frame")?.1.sh_addr(LE))
}

fn frames(program: &Program) -> Option<Vec<(u64, u64)>> {
    let address = indexed_frames(program).or_else(|| named_frames(program))?;
    let bases = BaseAddresses::default().set_eh_frame(address);
    let section = EhFrame::new(program.bytes_at(address), gimli::LittleEndian);

    let mut spans = Vec::new();
    let mut common = BTreeMap::new();
    let mut entries = section.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        match entry {
            CieOrFde::Cie(cie) => drop(common.insert(cie.offset(), cie)),
            CieOrFde::Fde(partial) => {
                let missing = gimli::Error::NoUnwindInfoForAddress;
                let parsed = partial.parse(|_, _, at| common.get(&at.0).cloned().ok_or(missing));
                // A signal trampoline's description starts a byte before its code.
                if let Some(fde) = parsed.ok().filter(|fde| !fde.is_signal_trampoline()) {
                    spans.push((fde.initial_address(), fde.len()));
                }
            }
        }
    }
    Some(spans)
}

fn symbols(program: &Program) -> impl Iterator<Item = u64> {
    [elf::SHT_DYNSYM, elf::SHT_SYMTAB]
        .into_iter()
        .filter_map(|kind| program.sections.iter().find(|section| section.sh_type(LE) == kind))
        .filter_map(|section| section.data_as_array::<Sym64<LE>, _>(LE, program.file).ok())
        .flatten()
        .filter(|symbol| [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type()))
        .map(|symbol| symbol.st_value(LE))
}

fn relocations(program: &Program, hints: &mut Hints) {
    let mut headers = program.headers.iter();
    let dynamic = headers.find_map(|it| it.dynamic(LE, program.file).ok()?).unwrap_or_default();
    let value = |tag| dynamic.iter().find(|it| it.d_tag(LE) == tag).map(|it| it.d_val(LE));
    let table = |start, size| {
        let bytes = program.bytes_at(value(start)?);
        bytes.get(..value(size)? as usize)
    };
    hints.starts.extend([elf::DT_INIT, elf::DT_FINI].into_iter().filter_map(value));

    let symbols = value(elf::DT_SYMTAB).map_or(&[][..], |start| program.bytes_at(start));
    let definition = |index: u32| {
        let bytes = symbols.get(index as usize * size_of::<Sym64<LE>>()..)?;
        let (symbol, _) = object::from_bytes::<Sym64<LE>>(bytes).ok()?;
        (symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LE)).then(|| symbol.st_value(LE))
    };

    let mut note = |place, target: Option<u64>| {
        if !program.code_at(place).is_empty() {
            hints.patched.push(place);
        }
        let target = target.filter(|target| !program.code_at(*target).is_empty());
        hints.pointers.extend(target.map(|target| Pointer { place, target }));
    };
    for (start, size) in [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)] {
        for relocation in records::<Rela64<LE>>(table(start, size)) {
            let kind = relocation.r_type(LE, false);
            let is_local = [elf::R_X86_64_RELATIVE, elf::R_X86_64_IRELATIVE].contains(&kind);
            hints.uses_tls_descriptors |= kind == elf::R_X86_64_TLSDESC;
            let is_named = [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT].contains(&kind);
            if is_named || kind == elf::R_X86_64_IRELATIVE && start == elf::DT_JMPREL {
                let own = definition(relocation.r_sym(LE, false));
                hints.imports.insert(relocation.r_offset.get(LE), Import { own });
            }
            let addend = relocation.r_addend.get(LE) as u64;
            note(relocation.r_offset.get(LE), is_local.then_some(addend));
        }
    }
    let packed = records::<Relr64<LE>>(table(elf::DT_RELR, elf::DT_RELRSZ));
    for place in RelrIterator::<FileHeader64<LE>>::new(LE, packed).take(program.file.len() / 8) {
        note(place, program.bytes_at(place).first_chunk().copied().map(u64::from_le_bytes));
    }
}

fn records<T: object::Pod>(bytes: Option<&[u8]>) -> &[T] {
    bytes.and_then(|bytes| object::slice_from_all_bytes(bytes).ok()).unwrap_or_default()
}

/// With no relocations to name them, any aligned word that could be a pointer counts as one.
fn words(program: &Program, segment: &Segment) -> impl Iterator<Item = Pointer> {
    let first = segment.address.next_multiple_of(8);
    let bytes = segment.bytes.get((first - segment.address) as usize..).unwrap_or_default();
    (u64::from(first)..)
        .step_by(8)
        .zip(bytes.as_chunks().0)
        .map(|(place, word)| Pointer { place, target: u64::from_le_bytes(*word) })
        .filter(|pointer| !program.code_at(pointer.target).is_empty())
}
