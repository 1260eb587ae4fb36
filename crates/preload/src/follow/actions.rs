//! Works out the directory in which `posix_spawn` will look for its program.

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};
use std::ffi::{CStr, c_char, c_int, c_void};

/// glibc's `posix_spawn_file_actions_t`.
#[repr(C)]
struct Actions {
    allocated: c_int,
    used: c_int,
    list: *const Action,
}

/// glibc's private record of one action, unchanged since `chdir` became one.
#[repr(C)]
struct Action {
    kind: c_int,
    operands: Operands,
}

#[repr(C)]
union Operands {
    descriptors: [c_int; 6],
    path: *const c_char,
}

const DUP2: c_int = 1;
const OPEN: c_int = 2;
const CHDIR: c_int = 3;
const FCHDIR: c_int = 4;

/// `None` if the actions do not change directory.
///
/// # Safety
/// `actions` must be null or initialised by libc.
pub(super) unsafe fn directory(actions: *const c_void) -> Result<Option<OwnedFd>> {
    // SAFETY: the caller vouches for the list, and each action's kind says which operand it has.
    unsafe {
        let actions = actions.cast::<Actions>().as_ref().filter(|actions| actions.used > 0);
        let list = actions.map_or(&[][..], |it| std::slice::from_raw_parts(it.list, it.used as _));
        let mut current: Option<OwnedFd> = None;
        for (index, Action { kind, operands }) in list.iter().enumerate() {
            let (base, path) = match *kind {
                CHDIR => {
                    let base = current.as_ref().map_or(fs::CWD, AsFd::as_fd);
                    (base, CStr::from_ptr(operands.path))
                }
                FCHDIR => {
                    let descriptor = operands.descriptors[0];
                    let replaces_it = |earlier: &Action| match earlier.kind {
                        OPEN => earlier.operands.descriptors[0] == descriptor,
                        DUP2 => earlier.operands.descriptors[1] == descriptor,
                        _ => false,
                    };
                    if descriptor < 0 || list[..index].iter().any(replaces_it) {
                        return Err(Errno::BADF);
                    }
                    (BorrowedFd::borrow_raw(descriptor), c".")
                }
                _ => continue,
            };
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            current = Some(fs::openat(base, path, flags, Mode::empty())?);
        }
        Ok(current)
    }
}
