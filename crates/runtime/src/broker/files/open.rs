//! `open` and its kin.

use super::resolve::{Lookup, OWN_MAPS};
use super::{Access, Files, Found, Name, Open, host, read_path};
use crate::broker::{Refusal, Request, Served, deny, fail, restart};
use crate::sys::{self, Errno, address};
use libc::{O_ACCMODE, O_CLOEXEC, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_RDONLY};
use std::ffi::CStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::Arc;

/// Not `O_ASYNC`, which has a terminal send signals to other processes.
pub const STATUS_FLAGS: i32 = libc::O_APPEND | libc::O_NONBLOCK | libc::O_DIRECT | libc::O_NOATIME;
const PASSED_FLAGS: i32 =
    STATUS_FLAGS | O_ACCMODE | O_EXCL | libc::O_TRUNC | libc::O_SYNC | libc::O_TMPFILE;
/// No new file is setuid or setgid.
pub const PLAIN_MODE: u64 = 0o1777;

impl Files {
    pub(super) fn open(&self, request: &Request, name: Name, flags: u64, mode: u64) -> Served {
        let mut flags = flags as i32;
        if flags & O_PATH != 0 {
            flags &= O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
        }
        let follow = flags & O_NOFOLLOW == 0 && !is_exclusive(flags);
        let open = match self.find(request, if follow { name } else { name.unfollowed() })? {
            Found::Open(open) => reopen(&open, flags)?,
            Found::Path(lookup) if lookup.path == Path::new(OWN_MAPS) => own_maps(request)?,
            Found::Path(mut lookup) => {
                lookup.is_directory |= flags & O_DIRECTORY != 0;
                match self.open_path(&lookup, flags, mode & PLAIN_MODE) {
                    // Programs open `.` only to come back to it, and some fork if they cannot.
                    Err(Refusal::Path { .. })
                        if flags & !O_CLOEXEC == O_RDONLY
                            && read_path(request, name.at)? == Path::new(".") =>
                    {
                        self.grants.pin(&lookup, Access::Look)?
                    }
                    opened => opened?,
                }
            }
        };
        self.add(open, flags as u64)
    }

    fn open_path(&self, lookup: &Lookup, flags: i32, mode: u64) -> Served<Arc<Open>> {
        let access = match flags {
            _ if flags & O_PATH != 0 => return self.grants.pin(lookup, Access::Look),
            _ if flags & libc::O_TMPFILE == libc::O_TMPFILE => Access::Change,
            _ if flags & (O_ACCMODE | libc::O_TRUNC) == O_RDONLY => Access::Read,
            _ => Access::Write,
        };
        if flags & O_CREAT != 0 {
            if lookup.is_directory {
                return fail(libc::EISDIR);
            }
            let is_there = self.grants.pin(lookup, Access::Look).is_ok();
            if is_there && is_exclusive(flags) {
                return fail(libc::EEXIST);
            }
            if !is_there {
                // With `O_EXCL`, this opens nothing that has appeared since, and so is unchecked.
                let created = self.entry(&lookup.path).and_then(|entry| {
                    let flags = flags & PASSED_FLAGS | O_CREAT | O_EXCL;
                    Ok(open_at(host::number(&entry.directory), &entry.name, flags, mode)?)
                });
                match created {
                    Err(Refusal::Failed(Errno(libc::EEXIST))) if !is_exclusive(flags) => {}
                    Err(Refusal::Path { .. }) if host::pin(&lookup.path).is_ok() => {}
                    created => return created.map(|file| Open::new(file, Access::Change)),
                }
            }
        }
        let pinned = self.grants.pin(lookup, access)?;
        let file = open_at(super::HERE, &host::link_to(&pinned.file), flags & PASSED_FLAGS, mode)?;
        Ok(Open::new(file, pinned.access()))
    }
}

/// `/dev/fd/N` gives a copy, because opening the file anew could give more than the descriptor has.
fn reopen(open: &Open, flags: i32) -> Served<Arc<Open>> {
    if flags & O_DIRECTORY != 0 && !open.file.metadata()?.is_dir() {
        return fail(libc::ENOTDIR);
    }
    let held = host::flags(&open.file)?;
    // Programs ask for `O_RDWR` on an output that they never read.
    let useless = if flags & O_ACCMODE == O_RDONLY { libc::O_WRONLY } else { O_RDONLY };
    if flags & O_PATH == 0 && (held & O_PATH != 0 || held & O_ACCMODE == useless) {
        return deny(libc::EACCES);
    }
    Ok(open.copy()?)
}

fn is_exclusive(flags: i32) -> bool {
    flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL
}

fn open_at(directory: u64, name: &CStr, flags: i32, mode: u64) -> sys::Result<File> {
    let flags = (flags | O_CLOEXEC | libc::O_NOCTTY) as u64;
    // SAFETY: the kernel only reads the name, and returns a new descriptor.
    unsafe {
        restart::call(libc::SYS_openat, &[directory, address(name.as_ptr()), flags, mode])
            .map(|number| host::adopt(number))
    }
}

/// The window's own mappings, in which glibc looks for the first thread's stack.
fn own_maps(request: &Request) -> Served<Arc<Open>> {
    let mut text = String::new();
    for (range, protection) in request.sandbox.memory().mappings() {
        let letter = |bit, letter| if protection & bit != 0 { letter } else { '-' };
        let (read, write) = (letter(libc::PROT_READ, 'r'), letter(libc::PROT_WRITE, 'w'));
        text +=
            &format!("{:08x}-{:08x} {read}{write}-p 00000000 00:00 0\n", range.start, range.end);
    }
    let mut file = super::by_descriptor::memory_file()?;
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(Open::new(file, Access::Read))
}
