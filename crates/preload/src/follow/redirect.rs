//! Points libc's own symbols for the functions that this library replaces at the replacements.
//!
//! A preloaded library wins only lookups in the global scope. `dlsym` on libc's handle, which is
//! how an FFI calls, and a plugin opened with `RTLD_DEEPBIND` go straight to libc. Changing this
//! process's copy of libc's symbol table catches every kind of lookup, and costs calls nothing.

use bulkhead_abi::layout::PAGE;
use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::{mem, ptr, slice};

/// None of the replacements looks its original up after `find_originals`.
#[rustfmt::skip]
const NAMES: [&CStr; 31] = [
    c"execl", c"execle", c"execlp", c"execv", c"execve", c"execveat", c"execvp", c"execvpe",
    c"fexecve", c"popen", c"posix_spawn", c"posix_spawnp", c"syscall", c"system",
    c"bsd_signal", c"pthread_sigmask", c"sigaction", c"sigaltstack", c"siginterrupt", c"signal",
    c"sigprocmask", c"sigset", c"ssignal", c"sysv_signal", c"__sysv_signal",
    c"sigblock", c"sighold", c"sigignore", c"sigsetmask", c"_Fork", c"pthread_cancel",
];

const RTLD_DL_LINKMAP: c_int = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;

/// The public start of the loader's record of an object.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
}

/// This library or libc, which stay loaded and whose tables are trusted.
struct Object {
    base: usize,
    header: *const Elf64_Ehdr,
    strings: *const c_char,
    symbols: *mut Elf64_Sym,
    hashes: *const u32,
}

pub(super) fn libc_symbols() -> Option<()> {
    // SAFETY: the call only returns a constant. That lies in libc itself, whereas a function's
    // address can be a stub in the program.
    let libc = Object::holding(unsafe { libc::gnu_get_libc_version() }.cast())?;
    let own = Object::holding(NAMES[0].as_ptr().cast())?;
    let (pages, len) = libc.symbol_pages()?;
    // SAFETY: the pages hold only the loader's tables. Each store replaces one function's address,
    // in one aligned word, with that of another of the same type.
    unsafe {
        (libc::mprotect(pages, len, libc::PROT_READ | libc::PROT_WRITE) == 0).then_some(())?;
        for name in NAMES {
            let Some(ours) = own.definitions(name).next() else { continue };
            // A library that comes between the two would be handed ours as its original, and loop.
            let next = libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) as usize;
            if libc.definitions(name).any(|symbol| libc.address(symbol) == next) {
                let value = own.address(ours).wrapping_sub(libc.base) as u64;
                for symbol in libc.definitions(name) {
                    (&raw mut (*symbol).st_value).write_volatile(value);
                }
            }
        }
        (libc::mprotect(pages, len, libc::PROT_READ) == 0).then_some(())
    }
}

impl Object {
    fn holding(address: *const c_void) -> Option<Self> {
        // SAFETY: zeros are a valid `Dl_info`, and a call that succeeds gives a link map, whose
        // dynamic section ends in a null tag.
        unsafe {
            let (mut info, mut map): (libc::Dl_info, _) = (mem::zeroed(), ptr::null_mut());
            (libc::dladdr1(address, &mut info, &mut map, RTLD_DL_LINKMAP) != 0).then_some(())?;
            let LinkMap { base, dynamic, .. } = *map.cast::<LinkMap>();
            let table = |wanted| {
                let mut entries =
                    (0..).map(|at| *dynamic.add(at)).take_while(|entry| entry[0] != 0);
                let [_, value] = entries.find(|entry| entry[0] == wanted)?;
                // The loader adds the base in place, unless the section is read-only.
                Some(if value < base { base + value } else { value })
            };
            Some(Self {
                base,
                header: info.dli_fbase.cast(),
                strings: table(DT_STRTAB)? as _,
                symbols: table(DT_SYMTAB)? as _,
                hashes: table(DT_GNU_HASH)? as _,
            })
        }
    }

    /// The segment with the symbols, if it is only readable: written pages must not be code.
    fn symbol_pages(&self) -> Option<(*mut c_void, usize)> {
        // SAFETY: a shared object's first segment holds its headers.
        let segments: &[Elf64_Phdr] = unsafe {
            let Elf64_Ehdr { e_phoff, e_phnum, .. } = *self.header;
            slice::from_raw_parts(self.header.byte_add(e_phoff as _).cast(), e_phnum.into())
        };
        let plain =
            segments.iter().filter(|it| (it.p_type, it.p_flags) == (libc::PT_LOAD, libc::PF_R));
        let range = plain
            .map(|it| (self.base + it.p_vaddr as usize, it.p_memsz as usize))
            .map(|(start, len)| start & !(PAGE as usize - 1)..start + len)
            .find(|range| range.contains(&(self.symbols as usize)))?;
        Some((range.start as _, range.len()))
    }

    /// One for each version.
    fn definitions<'a>(&'a self, name: &'a CStr) -> impl Iterator<Item = *mut Elf64_Sym> + 'a {
        let step = |hash: u32, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte.into());
        let hash = name.to_bytes().iter().fold(5381, step);
        // SAFETY: this is the walk that the loader makes, and it ends at a chain's marked word.
        unsafe {
            let word = |at: u32| *self.hashes.add(at as usize);
            let (count, first, buckets) = (word(0), word(1), 4 + 2 * word(2));
            let start = Some(word(buckets + hash % count)).filter(|&index| index != 0);
            let next =
                move |&at: &u32| (word(buckets + count + at - first) & 1 == 0).then_some(at + 1);
            std::iter::successors(start, next)
                .map(|index| self.symbols.add(index as usize))
                .filter(move |&it| CStr::from_ptr(self.strings.add((*it).st_name as _)) == name)
        }
    }

    fn address(&self, symbol: *const Elf64_Sym) -> usize {
        // SAFETY: it came from `definitions`.
        self.base.wrapping_add(unsafe { (*symbol).st_value } as usize)
    }
}
