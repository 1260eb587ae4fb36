//! Works out whether the loader will load Bulkhead into a program.

use super::program::File;
use libc::{Elf64_Ehdr, Elf64_Phdr};
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, Mode, OFlags, StatVfsMountFlags};
use rustix::io::{self, Errno};
use rustix::process::{getegid, geteuid, getgid, getuid};
use std::ffi::CStr;
use std::mem::offset_of;

/// The kernel reads this much of a `#!` line, and follows this many of them.
const HEAD_LEN: usize = 256;
const MOST_SCRIPTS: usize = 5;
const LOADER: &[u8] = b"ld-linux-x86-64.so.2";

/// Why a program cannot be covered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gap {
    Static,
    SetId,
    Capabilities,
    MixedIds,
    Foreign,
    Unreadable,
    Unchecked,
}

impl Gap {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Static => "it is statically linked",
            Self::SetId => "it is setuid or setgid",
            Self::Capabilities => "it has file capabilities",
            Self::MixedIds => "it starts with an effective user or group that is not its real one",
            Self::Foreign => "it is not an x86-64 glibc program",
            Self::Unreadable => "it cannot be read, so it may be statically linked",
            Self::Unchecked => "it could not be checked, so it may be statically linked or setuid",
        }
    }
}

/// A file that the kernel cannot run has no gap: the `exec` fails, or a shell reads it.
pub(super) fn gap(file: File) -> Option<Gap> {
    gap_within(file, MOST_SCRIPTS)
}

fn gap_within(file: File, scripts_left: usize) -> Option<Gap> {
    let opened;
    let descriptor = match file.open {
        Some(descriptor) => descriptor,
        None => {
            let flags = OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
            opened = match fs::openat(file.directory, file.path, flags, Mode::empty()) {
                Ok(opened) => opened,
                Err(Errno::ACCESS) => return Some(Gap::Unreadable),
                Err(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => return Some(Gap::Unchecked),
                Err(_) => return None,
            };
            opened.as_fd()
        }
    };
    let mut head = [0; HEAD_LEN + 1];
    io::pread(descriptor, &mut head[..HEAD_LEN], 0).ok()?;
    if let Some(line) = head.strip_prefix(b"#!") {
        let start = 2 + line.iter().position(|byte| !b" \t".contains(byte))?;
        let interpreter = &mut head[start..];
        *interpreter.iter_mut().find(|byte| b" \t\n\0".contains(byte))? = 0;
        let interpreter = File::within(file.working, CStr::from_bytes_until_nul(interpreter).ok()?);
        return gap_within(interpreter, scripts_left.checked_sub(1)?);
    }
    if !head.starts_with(b"\x7fELF") {
        return None;
    }
    linkage_gap(descriptor, &head, file.path).or_else(|| privilege_gap(descriptor))
}

fn linkage_gap(file: BorrowedFd, header: &[u8], path: &CStr) -> Option<Gap> {
    let machine = u16::from_le_bytes(field(header, offset_of!(Elf64_Ehdr, e_machine))?);
    if header[libc::EI_CLASS] != libc::ELFCLASS64 || machine != libc::EM_X86_64 {
        return Some(Gap::Foreign);
    }
    let is_loader =
        |path: &CStr| path.to_bytes().rsplit(|&byte| byte == b'/').next() == Some(LOADER);
    let table = u64::from_le_bytes(field(header, offset_of!(Elf64_Ehdr, e_phoff))?);
    let count = u16::from_le_bytes(field(header, offset_of!(Elf64_Ehdr, e_phnum))?);
    for index in 0..u64::from(count) {
        let mut segment = [0; size_of::<Elf64_Phdr>()];
        let at = table.checked_add(index * segment.len() as u64)?;
        io::pread(file, &mut segment, at).ok().filter(|&len| len == size_of::<Elf64_Phdr>())?;
        if u32::from_le_bytes(field(&segment, offset_of!(Elf64_Phdr, p_type))?) == libc::PT_INTERP {
            let mut loader = [0; 512];
            let at = u64::from_le_bytes(field(&segment, offset_of!(Elf64_Phdr, p_offset))?);
            io::pread(file, &mut loader, at).ok()?;
            return (!is_loader(CStr::from_bytes_until_nul(&loader).ok()?)).then_some(Gap::Foreign);
        }
    }
    // The loader names no loader either, but it heeds the variables when it is run by itself.
    let is_loader = is_loader(path) || path.to_bytes().ends_with(b"/ld.so");
    (!is_loader).then_some(Gap::Static)
}

/// The loader ignores the variables whenever a program starts with more privilege than its user.
fn privilege_gap(file: BorrowedFd) -> Option<Gap> {
    let status = fs::fstat(file).ok()?;
    let mode = Mode::from_raw_mode(status.st_mode);
    let is_honoured =
        || !fs::fstatvfs(file).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOSUID));
    let changes_id = mode.contains(Mode::SUID) && status.st_uid != getuid().as_raw()
        || mode.contains(Mode::SGID | Mode::XGRP) && status.st_gid != getgid().as_raw();
    if changes_id && is_honoured() && rustix::thread::no_new_privs() != Ok(true) {
        Some(Gap::SetId)
    } else if geteuid() != getuid() || getegid() != getgid() {
        Some(Gap::MixedIds)
    } else if !getuid().is_root()
        && fs::fgetxattr(file, c"security.capability", &mut [0u8; 32]).is_ok()
        && is_honoured()
    {
        Some(Gap::Capabilities)
    } else {
        None
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ffi::CString;

    fn gap_of(content: impl AsRef<[u8]>) -> Option<Gap> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        gap(File::at_path(&CString::new(file.path().to_str().unwrap()).unwrap()))
    }

    fn shell_with(from: &[u8], to: &[u8]) -> Vec<u8> {
        let mut shell = std::fs::read("/bin/sh").unwrap();
        let at = shell.windows(from.len()).position(|window| window == from).unwrap();
        shell[at..][..to.len()].copy_from_slice(to);
        shell
    }

    #[test]
    fn the_loader_and_its_programs_are_covered() {
        assert_eq!(gap(File::at_path(c"/bin/sh")), None);
        assert_eq!(gap(File::at_path(c"/lib64/ld-linux-x86-64.so.2")), None);
        assert_eq!(gap_of("#!/bin/sh\n"), None);
    }

    #[test]
    fn another_class_or_loader_is_foreign() {
        assert_eq!(gap_of(shell_with(b"\x7fELF\x02", b"\x7fELF\x01")), Some(Gap::Foreign));
        assert_eq!(gap_of(shell_with(LOADER, b"ld-musl-x86_64.so.1\0")), Some(Gap::Foreign));
    }

    #[test]
    fn a_script_is_judged_by_its_interpreter() {
        let interpreter = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&interpreter, shell_with(b"\x7fELF\x02", b"\x7fELF\x01")).unwrap();
        let path = interpreter.path().display();
        for script in [format!("#!{path}"), format!("#! \t{path} -x\n"), format!("#!{path}\nx")] {
            assert_eq!(gap_of(&script), Some(Gap::Foreign), "{script:?}");
        }
        std::fs::write(&interpreter, format!("#!{path}\n")).unwrap();
        assert_eq!(gap_of(format!("#!{path}\n")), None, "a loop must end");
    }

    #[test]
    fn what_the_kernel_cannot_run_has_no_gap() {
        let cut = &std::fs::read("/bin/sh").unwrap()[..100];
        for content in [&b""[..], b"#!", b"#!  \n", b"echo", b"#!/no/such/file\n", cut] {
            assert_eq!(gap_of(content), None);
        }
    }
}
