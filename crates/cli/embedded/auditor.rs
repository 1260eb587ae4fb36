//! The `LD_AUDIT` module. The loader does its own search; whenever it is about to open an isolated
//! library, this hands it the library's stand-in instead.
//!
//! It uses no libc, because an auditor's libc would be a second copy in every process.

#![no_std]
#![deny(unsafe_op_in_unsafe_fn)]

#[path = "auditor/command.rs"]
mod command;
#[path = "auditor/elf.rs"]
mod elf;
#[path = "auditor/libraries.rs"]
mod libraries;
#[path = "auditor/link_map.rs"]
mod link_map;
#[path = "auditor/mem.rs"]
mod mem;
#[path = "auditor/names.rs"]
mod names;
#[path = "auditor/path.rs"]
mod path;
#[path = "auditor/settings.rs"]
mod settings;
#[path = "auditor/sys.rs"]
mod sys;

use command::Fetched;
use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_int, c_long, c_uint};
use elf::{Candidate, Elf};
use link_map::LinkMap;
use path::PathBuffer;
use settings::Settings;
use sys::stop;

/// The search flag for a name as the program gave it, before any directory is tried.
const LA_SER_ORIG: c_uint = 1;
const STAND_IN_NOTE_OWNER: &[u8] = b"Bulkhead\0";

struct Auditor {
    settings: Option<Settings>,
    /// The file that the loader asked about last.
    candidate: PathBuffer,
    /// What it was given in that file's place, or nothing.
    stand_in: PathBuffer,
    /// The candidate as the loader spelled it. After a search, that stays the stand-in's name.
    replaced: PathBuffer,
}

struct UnderLoaderLock(UnsafeCell<Auditor>);

// SAFETY: the loader calls an auditor only before threads exist or while it holds its own lock.
unsafe impl Sync for UnderLoaderLock {}

static AUDITOR: UnderLoaderLock = UnderLoaderLock(UnsafeCell::new(Auditor {
    settings: None,
    candidate: PathBuffer::EMPTY,
    stand_in: PathBuffer::EMPTY,
    replaced: PathBuffer::EMPTY,
}));

type Strings = *const *const c_char;

#[used]
#[unsafe(link_section = ".init_array")]
static READ_SETTINGS: unsafe extern "C" fn(c_int, Strings, Strings) = read_settings;

unsafe extern "C" fn read_settings(_count: c_int, arguments: Strings, environment: Strings) {
    // SAFETY: the loader passes the program's own vectors, and has not yet called any hook.
    unsafe { (*AUDITOR.0.get()).settings = Settings::read(arguments, environment) };
}

/// Zero makes the loader drop this module. The hooks below are the same in every version.
#[unsafe(no_mangle)]
extern "C" fn la_version(version: c_uint) -> c_uint {
    // SAFETY: see `UnderLoaderLock`.
    let auditor = unsafe { &*AUDITOR.0.get() };
    if auditor.settings.is_some() { version.min(2) } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    cookie: *const *const LinkMap,
    flag: c_uint,
) -> *const c_char {
    // SAFETY: see `UnderLoaderLock`. The name is a C string, and a cookie that no hook has changed
    // points to the link map of the object that asks.
    let (auditor, name, asker) =
        unsafe { (&mut *AUDITOR.0.get(), CStr::from_ptr(name), &**cookie) };
    auditor.redirect(name, asker, flag == LA_SER_ORIG).as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn la_objopen(
    map: *const LinkMap,
    _space: c_long,
    _cookie: *mut usize,
) -> c_uint {
    // SAFETY: see `UnderLoaderLock`. The loader passes the link map of a mapped object.
    unsafe { (*AUDITOR.0.get()).admit(&*map) };
    0
}

impl Auditor {
    /// The file that the loader should open in place of `name`.
    fn redirect<'a>(&'a mut self, name: &'a CStr, asker: &LinkMap, is_original: bool) -> &'a CStr {
        let Some(settings) = &self.settings else { return name };
        self.stand_in.clear();
        let text = name.to_bytes();
        if is_original && text.starts_with(names::PROBE_PREFIX.as_bytes()) {
            return &name[names::PROBE_PREFIX.len()..];
        }
        // A path that cannot be worked out is left to the loader, and `admit` sees the result.
        let is_path = match is_original {
            true => {
                text.contains(&b'/')
                    && self.candidate.expand(text, asker.name().to_bytes()).is_some()
            }
            false => self.candidate.set(text).is_some(),
        };
        if !is_path {
            return name;
        }
        let mut soname = [0; elf::LONGEST_NAME];
        let soname = match Elf::open(self.candidate.as_c_str()) {
            Candidate::Skipped => return name,
            Candidate::Damaged => None,
            Candidate::Native(elf) => elf.soname(&mut soname),
        };
        let Some(library) = settings.libraries.find(soname, self.candidate.as_c_str()) else {
            return name;
        };
        let fetched = self.replaced.set(text).and_then(|()| {
            self.candidate.make_absolute()?;
            self.candidate.name_this_process()?;
            command::fetch_stand_in(
                settings,
                library,
                self.candidate.as_c_str(),
                asker.name(),
                &mut self.stand_in,
            )
        });
        match fetched {
 Some(Fetched::StandIn) => self.stand_in.as_c_str(),
 Some(Fetched::Refusal) => sys::end(),
 None => stop(&[
                b"cannot isolate ",
                self.candidate.as_bytes(),
                b", so the program stops: `",
                settings.command.to_bytes(),
                b" stand-in` gave no stand-in for it. Fix the cause above, or check that this user \
                  can run that command, within `ulimit -n` and `ulimit -u`",
            ]),
        }
    }

    /// Stops the program if `map` is a real isolated library. None of its code has run yet.
    fn admit(&mut self, map: &LinkMap) {
        let Some(settings) = &self.settings else { return };
        if let Some(library) = settings.libraries.find(map.soname(), map.name())
            && !self.handed_out(map)
        {
            stop(&[
                library.to_bytes(),
                b" is isolated, but the loader mapped the real library from ",
                map.name().to_bytes(),
                b", so the program stops. Load it with dlopen and not dlmopen, by name or by a \
                  path that has no $LIB or $PLATFORM, and with no other auditor that redirects it",
            ]);
        }
        self.stand_in.clear();
    }

    /// Any file can carry the note, so it counts only in the file that `redirect` just named.
    /// A stand-in shares the real library's name and the address of its dynamic table, but has its
    /// constructor after that table.
    fn handed_out(&self, map: &LinkMap) -> bool {
        let Candidate::Native(elf) = Elf::open(self.stand_in.as_c_str()) else { return false };
        [self.stand_in.as_c_str(), self.replaced.as_c_str()].contains(&map.name())
            && elf.has_note(STAND_IN_NOTE_OWNER)
            && elf.dynamic_address() == Some(map.dynamic_address())
            && elf.constructor_address() == map.constructor_address()
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    stop(&[
        b"the auditor failed, so the program stops. This is a bug in Bulkhead: please report it",
    ])
}
