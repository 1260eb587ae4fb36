//! The kernel's part in starting a program: mapping it and its loader, and building a stack.

use crate::cpu::Cpu;
use crate::error::Error;
use crate::sandbox::Sandbox;
use crate::sys::{self, Errno};
use crate::window::memory::{MAPPABLE, Memory, READ_WRITE, pages};
use crate::window::translation::Translation;
use bulkhead_abi::layout::PAGE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as Le, ReadCache};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// Where a position-independent program goes. Its heap grows up from there.
const PROGRAM_BASE: u32 = 4 << 20;

/// A stock ELF file with its translation.
pub struct Binary {
    pub name: &'static str,
    pub file: File,
    pub translation: Translation,
}

/// A file in its place.
struct Loaded {
    bias: u32,
    entry: u32,
    headers: u32,
    header_count: usize,
    end: u32,
}

pub struct Start {
    pub cpu: Cpu,
    pub entry: u32,
    pub stack: Range<u32>,
    /// The address of the null pointer that ends the environment.
    pub environment_end: u32,
}

/// What the new program is told.
pub struct Invocation<'a> {
    pub arguments: &'a [&'a [u8]],
    pub environment: &'a [&'a [u8]],
    pub stack_size: u32,
}

pub fn load(
    sandbox: &Sandbox,
    program: &Binary,
    loader: Option<&Binary>,
    invocation: &Invocation,
) -> Result<Start, Error> {
    let mut memory = sandbox.memory();
    let main = map_binary(sandbox, &mut memory, program, true)?;
    memory.heap = main.end..main.end;
    let stack = memory
        .map_scratch(&sandbox.window, invocation.stack_size)
        .map_err(|cause| Error::file(program.name, cause))?;
    let loader =
        loader.map(|loader| map_binary(sandbox, &mut memory, loader, false)).transpose()?;

    let mut auxiliary = vec![
        [libc::AT_PHDR, main.headers.into()],
        [libc::AT_PHENT, size_of::<ProgramHeader64<Le>>() as u64],
        [libc::AT_PHNUM, main.header_count as u64],
        [libc::AT_ENTRY, main.entry.into()],
        [libc::AT_BASE, loader.as_ref().map_or(0, |loader| loader.bias.into())],
        [libc::AT_SECURE, 0],
    ];
    let facts = [libc::AT_PAGESZ, libc::AT_CLKTCK, libc::AT_MINSIGSTKSZ];
    // SAFETY: `getauxval` has no preconditions.
    auxiliary.extend(
        facts
            .map(|key| [key, unsafe { libc::getauxval(key) }])
            .into_iter()
            .filter(|[_, value]| *value != 0),
    );
    let stack_pointer = build_stack(sandbox, &stack, invocation, auxiliary)
        .map_err(|_| Error::file(program.name, Errno(libc::E2BIG)))?;
    let words = 2 + invocation.arguments.len() + invocation.environment.len();
    Ok(Start {
        cpu: Cpu::new(stack_pointer, 0),
        entry: loader.unwrap_or(main).entry,
        stack,
        environment_end: stack_pointer + 8 * words as u32,
    })
}

fn map_binary(
    sandbox: &Sandbox,
    memory: &mut Memory,
    binary: &Binary,
    is_program: bool,
) -> Result<Loaded, Error> {
    let unfit = |cause| Error::Program { path: binary.name.into(), cause };
    let data = ReadCache::new(&binary.file);
    let header = FileHeader64::<Le>::parse(&data).map_err(|_| unfit("its header is damaged"))?;
    let headers =
        header.program_headers(Le, &data).map_err(|_| unfit("its segments are damaged"))?;
    let segments = || {
        headers
            .iter()
            .filter(|segment| segment.p_type(Le) == elf::PT_LOAD && segment.p_memsz(Le) > 0)
    };

    // The translation begins just past the last segment, and bounds every address below.
    let image = binary.translation.header();
    let fits = |segment: &ProgramHeader64<Le>| {
        segment
            .p_vaddr(Le)
            .checked_add(segment.p_memsz(Le))
            .is_some_and(|end| end <= image.code_start.into())
            && segment.p_filesz(Le) <= segment.p_memsz(Le)
    };
    let first = segments()
        .next()
        .filter(|_| segments().all(fits))
        .ok_or(unfit("its segments are damaged"))?;
    if header.e_type(Le) == elf::ET_EXEC && first.p_vaddr(Le) < MAPPABLE.start.into() {
        return Err(unfit(
            "it must be loaded below 1 MiB. Link it as a PIE, or at a higher address",
        ));
    }
    let mut map_all = || {
        let bias = match (header.e_type(Le), is_program) {
            (elf::ET_EXEC, _) => 0,
            (_, true) => PROGRAM_BASE,
            (_, false) => {
                sandbox.place_library(memory, image.code_start.into(), image.end())?.start
            }
        };
        sandbox.code.attach(binary.name, &binary.translation, bias)?;
        segments()
            .try_for_each(|segment| map_segment(sandbox, memory, &binary.file, segment, bias))?;
        sys::Result::Ok(bias)
    };
    let bias = map_all().map_err(|cause| Error::file(binary.name, cause))?;
    let file_start = first.p_vaddr(Le).wrapping_sub(first.p_offset(Le));
    Ok(Loaded {
        bias,
        entry: bias.wrapping_add(header.e_entry(Le) as u32),
        headers: bias.wrapping_add(file_start.wrapping_add(header.e_phoff(Le)) as u32),
        header_count: headers.len(),
        end: bias + image.code_start,
    })
}

fn map_segment(
    sandbox: &Sandbox,
    memory: &mut Memory,
    file: &File,
    segment: &ProgramHeader64<Le>,
    bias: u32,
) -> sys::Result<()> {
    let window = &sandbox.window;
    let start = u64::from(bias) + segment.p_vaddr(Le);
    let lead = start % u64::from(PAGE);
    let writable = (segment.p_flags(Le) & elf::PF_W) == elf::PF_W;
    let protection = if writable { READ_WRITE } else { libc::PROT_READ };
    memory.map(window, pages(start - lead, lead + segment.p_memsz(Le))?, protection, None)?;
    if segment.p_filesz(Le) > 0 {
        let from_file = pages(start - lead, lead + segment.p_filesz(Le))?;
        let source = Some((file.as_raw_fd(), segment.p_offset(Le).wrapping_sub(lead)));
        memory.map(window, from_file.clone(), protection, source)?;
        // The loader counts on zeros all the way to the end of its last page.
        let file_end = start + segment.p_filesz(Le);
        if writable && segment.p_memsz(Le) > segment.p_filesz(Le) {
            window.write_bytes(
                file_end,
                &[0; PAGE as usize][..(u64::from(from_file.end) - file_end) as usize],
            )?;
        }
    }
    Ok(())
}

fn build_stack(
    sandbox: &Sandbox,
    stack: &Range<u32>,
    invocation: &Invocation,
    mut auxiliary: Vec<[u64; 2]>,
) -> sys::Result<u32> {
    let mut data = sandbox.secrets.to_vec();
    let mut add = |text: &[u8]| {
        let offset = data.len() as u64;
        data.extend(text.iter().chain(&[0]));
        offset
    };
    let platform = add(b"x86_64");
    let [arguments, environment] = [invocation.arguments, invocation.environment]
        .map(|list| list.iter().map(|text| add(text)).collect::<Vec<_>>());
    if data.len() + 8 * (arguments.len() + environment.len()) > stack.len() / 2 {
        return Err(Errno(libc::E2BIG));
    }
    let data_start = u64::from(stack.end) - 8 - data.len() as u64;
    auxiliary.extend([[libc::AT_RANDOM, data_start], [libc::AT_PLATFORM, data_start + platform]]);
    auxiliary.extend(arguments.first().map(|name| [libc::AT_EXECFN, data_start + name]));
    auxiliary.push([libc::AT_NULL, 0]);

    let mut words = vec![arguments.len() as u64];
    for list in [arguments, environment] {
        words.extend(list.iter().map(|offset| data_start + offset).chain([0]));
    }
    words.extend(auxiliary.as_flattened());
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let stack_pointer = (data_start - bytes.len() as u64) & !15;
    sandbox.window.write_bytes(data_start, &data)?;
    sandbox.window.write_bytes(stack_pointer, &bytes)?;
    Ok(stack_pointer as u32)
}
