//! The functions that this library's exports hide: libc's, or those of the next preloaded library.

use crate::strings::Strings;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Begins with the address, for the trampoline that reads it.
#[repr(C)]
pub(crate) struct Original<F> {
    address: AtomicPtr<c_void>,
    name: &'static CStr,
    signature: PhantomData<F>,
}

impl<F: Copy> Original<F> {
    const fn new(name: &'static CStr) -> Self {
        Self { address: AtomicPtr::new(std::ptr::null_mut()), name, signature: PhantomData }
    }

    pub(crate) fn get(&self) -> F {
        let mut address = self.address.load(Relaxed);
        if address.is_null() {
            // SAFETY: the name is a C string.
            address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) };
            if address.is_null() {
                let name = self.name;
                crate::stderr::stop(format_args!("libc lacks {name:?}; use glibc 2.34 or later"));
            }
            self.address.store(address, Relaxed);
        }
        // SAFETY: each `F` below is the function's C signature.
        unsafe { std::mem::transmute_copy(&address) }
    }
}

type Text = *const c_char;
type Exec = unsafe extern "C" fn(Text, Strings, Strings) -> c_int;
type Spawn = unsafe extern "C" fn(
    *mut libc::pid_t,
    Text,
    *const c_void,
    *const c_void,
    Strings,
    Strings,
) -> c_int;
type ExecAt = unsafe extern "C" fn(c_int, Text, Strings, Strings, c_int) -> c_int;
type ExecOpen = unsafe extern "C" fn(c_int, Strings, Strings) -> c_int;
type System = unsafe extern "C" fn(Text) -> c_int;
type Popen = unsafe extern "C" fn(Text, Text) -> *mut libc::FILE;
type Cancel = unsafe extern "C-unwind" fn(libc::pthread_t) -> c_int;
type Syscall = unsafe extern "C" fn(libc::c_long, ...) -> libc::c_long;

pub(super) static EXECVE: Original<Exec> = Original::new(c"execve");
pub(super) static EXECVPE: Original<Exec> = Original::new(c"execvpe");
pub(super) static EXECVEAT: Original<ExecAt> = Original::new(c"execveat");
pub(super) static FEXECVE: Original<ExecOpen> = Original::new(c"fexecve");
pub(super) static SPAWN: Original<Spawn> = Original::new(c"posix_spawn");
pub(super) static SPAWNP: Original<Spawn> = Original::new(c"posix_spawnp");
pub(super) static SYSTEM: Original<System> = Original::new(c"system");
pub(super) static POPEN: Original<Popen> = Original::new(c"popen");
pub(crate) static FORK: Original<unsafe extern "C" fn() -> libc::pid_t> = Original::new(c"_Fork");
pub(crate) static CANCEL: Original<Cancel> = Original::new(c"pthread_cancel");
pub(super) static SYSCALL: Original<Syscall> = Original::new(c"syscall");

/// `dlsym` takes a lock, so it must be done with before a handler or a `vfork` child needs one.
pub(super) fn find_originals() {
    let _ = (EXECVE.get(), EXECVPE.get(), EXECVEAT.get(), FEXECVE.get(), SYSCALL.get());
    let _ = (SPAWN.get(), SPAWNP.get(), SYSTEM.get(), POPEN.get(), FORK.get(), CANCEL.get());
}
