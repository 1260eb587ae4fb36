//! The mappings that only a whole program may ask for: files, and growth.

use super::{Process, Trouble};
use crate::broker::Argument::{At, Fixed, Value};
use crate::broker::files::number;
use crate::broker::{Refusal, Request, Served, deny, fail};
use crate::sys::{Errno, lock};
use crate::window::memory::pages;
use bulkhead_abi::layout::{PAGE, WINDOW_SIZE};
use std::fs::File;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

/// A request for this many bytes would fail natively too.
const ABSURD: u64 = 1 << 40;
const EXECUTABLE_STACK: i32 = libc::PROT_GROWSDOWN | libc::PROT_EXEC;
const ZERO_DEVICE: u64 = libc::makedev(1, 5);

impl Process {
    pub(super) fn serve_memory(&self, request: &Request) -> Option<Served> {
        let [at, len, third, ..] = request.arguments;
        Some(match request.number {
            libc::SYS_mmap => self.map_and_note(request),
            libc::SYS_munmap => {
                lock(&self.stacks)
                    .retain(|stack| !(at..at.saturating_add(len)).contains(&stack.start));
                return None;
            }
            // glibc asks for executable stacks if any file lacks the note that it needs none, and
            // gives up if refused. Few files do need one.
            libc::SYS_mprotect if third as i32 & EXECUTABLE_STACK == EXECUTABLE_STACK => Ok(0),
            libc::SYS_mprotect if third as i32 & libc::PROT_EXEC != 0 && self.is_stack(at) => {
                let protected = pages(at, len).and_then(|range| {
                    self.sandbox.memory().protect(&self.sandbox.window, range, third as i32)
                });
                protected.map(|()| 0).map_err(Into::into)
            }
            libc::SYS_mremap => self.remap(request),
            libc::SYS_msync => self
                .mapped(at, len)
                .and_then(|_| Ok(request.wait_for(libc::SYS_msync, &[At(at, len), Value, Value])?)),
            libc::SYS_mincore => self.mapped(at, len).and_then(|len| {
                let shape = [At(at, len), Fixed(len), At(third, len / u64::from(PAGE))];
                Ok(request.forward(&shape)?)
            }),
            libc::SYS_mlock | libc::SYS_munlock => self
                .mapped(at & !u64::from(PAGE - 1), len)
                .and_then(|_| Ok(request.forward(&[At(at, len), Value])?)),
            _ => return None,
        })
    }

    /// The length in whole pages, if they are all mapped.
    fn mapped(&self, at: u64, len: u64) -> Served {
        if len == 0 {
            return Ok(0);
        }
        let range = pages(at, len)?;
        let is_mapped = self.sandbox.memory().is_mapped(range.clone());
        if is_mapped { Ok(range.len() as u64) } else { fail(libc::ENOMEM) }
    }

    fn is_stack(&self, at: u64) -> bool {
        lock(&self.stacks).iter().any(|stack| stack.contains(&at))
    }

    fn map_and_note(&self, request: &Request) -> Served {
        let wanted = request.mapping();
        // Haskell's runtime asks for ever until it gets a high address. Others try again with none.
        if wanted.protection == libc::PROT_NONE && wanted.at >= WINDOW_SIZE {
            if wanted.len >= WINDOW_SIZE {
                self.reports.note(Trouble::Room(wanted.len));
            }
            return fail(libc::ENOMEM);
        }
        let mapped = self.map(request);
        let is_stack = wanted.flags & (libc::MAP_STACK | libc::MAP_FIXED) == libc::MAP_STACK;
        // malloc reserves large arenas on the chance, and manages without.
        let is_fixed = wanted.flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) != 0;
        let is_needed = is_stack || wanted.protection != libc::PROT_NONE && !is_fixed;
        match mapped {
            Ok(at) if is_stack => lock(&self.stacks).push(at..at + wanted.len),
            Err(Refusal::Failed(Errno(libc::ENOMEM))) if is_needed && wanted.len < ABSURD => {
                self.reports.lack_of_room(wanted.len)
            }
            _ => {}
        }
        mapped
    }

    fn map(&self, request: &Request) -> Served {
        let wanted = request.mapping();
        if wanted.protection & libc::PROT_EXEC != 0
            && (wanted.is_anonymous() || !wanted.is_library())
        {
            return deny(libc::EACCES);
        }
        // With no `fork`, memory that is shared and anonymous is as good as private.
        if wanted.is_anonymous() {
            return Ok(request.map(wanted, None)?);
        }
        let open = self.files.get(wanted.descriptor as u64)?;
        let status = open.file.metadata()?;
        if status.file_type().is_char_device() && status.rdev() == ZERO_DEVICE {
            return Ok(request.map(wanted, None)?);
        }
        if !status.is_file() || is_huge(&open.file) {
            return fail(libc::ENODEV);
        }
        let sharing = if wanted.is_library() { 0 } else { wanted.flags & libc::MAP_SHARED };
        // The flag is not passed on, and the program would take its stores for durable.
        if sharing != 0 && wanted.flags & libc::MAP_SYNC != 0 {
            return fail(libc::EOPNOTSUPP);
        }
        if wanted.is_library() {
            return self.libraries.map(request, &open.file, |it| self.reports.note(it));
        }
        let mut memory = self.sandbox.memory();
        let range = request.place(&memory, wanted, None)?;
        let source = (number(&open.file) as i32, wanted.offset);
        memory.map_file(&self.sandbox.window, range.clone(), wanted.protection, sharing, source)?;
        Ok(range.start.into())
    }

    fn remap(&self, request: &Request) -> Served {
        let [at, old_len, len, flags, ..] = request.arguments;
        if flags as i32 & !libc::MREMAP_MAYMOVE != 0 || len == 0 {
            return fail(libc::EINVAL);
        }
        let (old, window) = (pages(at, old_len)?, &self.sandbox.window);
        let mut memory = self.sandbox.memory();
        if !memory.is_mapped(old.clone()) {
            return fail(libc::EFAULT);
        }
        if len > old.len() as u64 {
            return Ok(memory.grow(window, old, len, flags as i32 != 0)?.into());
        }
        let dropped = pages(at, len)?.end..old.end;
        if !dropped.is_empty() {
            memory.unmap(window, dropped)?;
        }
        Ok(at)
    }
}

/// The kernel would round such a file's mapping up, over its neighbours.
fn is_huge(file: &File) -> bool {
    crate::broker::files::file_system(file).is_ok_and(|magic| magic == libc::HUGETLBFS_MAGIC as u32)
}
