//! The only files that a compartment's loader can see: the libraries in its plan, by name.

use super::{Code, Request, Source};
use crate::loader::Binary;
use crate::sys::{self, Errno};
use std::cell::Cell;
use std::os::fd::AsRawFd;

const FIRST_DESCRIPTOR: u64 = 3;
const MISSING: Errno = Errno(libc::ENOENT);

/// Each library has a fixed descriptor, and can be open once at a time.
pub struct Libraries(Vec<Entry>);

struct Entry {
    binary: Binary,
    position: Cell<u64>,
    bias: Cell<Option<u32>>,
}

impl Libraries {
    pub fn new(binaries: Vec<Binary>) -> Self {
        let entry = |binary| Entry { binary, position: Cell::new(0), bias: Cell::new(None) };
        Self(binaries.into_iter().map(entry).collect())
    }

    /// `None` if the request is not the loader's kind.
    pub fn serve(&self, request: &Request) -> Option<sys::Result> {
        let [a, b, c, d, ..] = request.arguments;
        let mut room = [0; 1024];
        let path = request.path(&mut room);
        Some(match request.number {
            libc::SYS_openat | libc::SYS_access if path?.starts_with(b"/etc/ld.so.") => {
                Err(MISSING)
            }
            // Whichever directory the loader tries first holds them all.
            libc::SYS_openat => {
                let name = path?.rsplit(|byte| *byte == b'/').next()?;
                let index = self.0.iter().position(|entry| entry.binary.name.as_bytes() == name)?;
                self.0[index].position.set(0);
                Ok(FIRST_DESCRIPTOR + index as u64)
            }
            libc::SYS_read => {
                let entry = self.entry(a)?;
                let read = entry.read(request, b, c, entry.position.get());
                read.inspect(|len| entry.position.set(entry.position.get() + len))
            }
            libc::SYS_pread64 => self.entry(a)?.read(request, b, c, d),
            libc::SYS_fstat => self.entry(a)?.status(request, b),
            libc::SYS_newfstatat if path?.is_empty() => self.entry(a)?.status(request, c),
            libc::SYS_mmap if !request.mapping().is_anonymous() => {
                let Entry { binary, bias, .. } = self.entry(request.arguments[4])?;
                let code = Some(Code { name: binary.name, translation: &binary.translation, bias });
                request.map(
                    request.mapping(),
                    Some(Source { descriptor: binary.file.as_raw_fd(), code }),
                )
            }
            libc::SYS_close => self.entry(a).map(|_| Ok(0))?,
            // The loader looks for the program's directory, for `$ORIGIN`.
            libc::SYS_readlink if path? == b"/proc/self/exe" => Err(MISSING),
            _ => return None,
        })
    }

    fn entry(&self, descriptor: u64) -> Option<&Entry> {
        self.0.get(u64::from(descriptor as u32).checked_sub(FIRST_DESCRIPTOR)? as usize)
    }
}

impl Entry {
    fn read(&self, request: &Request, at: u64, len: u64, offset: u64) -> sys::Result {
        let buffer = request.sandbox.window.locate(at, len)?;
        // SAFETY: the buffer is inside the window.
        unsafe {
            sys::call(
                libc::SYS_pread64,
                &[self.binary.file.as_raw_fd() as u64, buffer, len, offset],
            )
        }
    }

    fn status(&self, request: &Request, at: u64) -> sys::Result {
        let buffer = request.sandbox.window.locate(at, size_of::<libc::stat>() as u64)?;
        // SAFETY: the buffer is inside the window.
        unsafe { sys::call(libc::SYS_fstat, &[self.binary.file.as_raw_fd() as u64, buffer]) }
    }
}
