//! An image that has passed the verifier, in a file that cannot change afterwards.

use crate::error::Error;
use crate::sys::{self, Errno};
use bulkhead_abi::image::Header;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const PROFILE_VARIABLE: &str = "BULKHEAD_PROFILE";

/// The only thing that [`CodeSpace`](super::code::CodeSpace) maps as executable.
pub struct Translation {
    file: File,
    header: Header,
    len: u64,
}

impl Translation {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let stable = || {
            let file = File::open(path)?;
            let owner = file.metadata()?;
            // Even a private mapping changes when its file is written. Root could change the
            // process anyway; anyone else's file is copied.
            let is_trusted = owner.uid() == 0 || is_profiled_user(owner.uid());
            if is_trusted && owner.mode() & 0o022 == 0 { Ok(file) } else { seal(file) }
        };
        Self::verify(stable().map_err(|cause| Error::file(path, cause))?, path)
    }

    pub fn from_bytes(image: &[u8], name: &str) -> Result<Self, Error> {
        Self::verify(seal(image).map_err(|cause| Error::file(name, cause))?, name.as_ref())
    }

    fn verify(file: File, path: &Path) -> Result<Self, Error> {
        let len = file.metadata().map_err(|cause| Error::file(path, cause))?.len();
        let source = Some((file.as_raw_fd(), 0));
        // SAFETY: the kernel picks the place. The file cannot change, and the slice is dropped
        // before the mapping.
        let verdict = unsafe {
            let start = sys::map(0, len.max(1), libc::PROT_READ, libc::MAP_POPULATE, source)
                .map_err(|cause| Error::file(path, cause))?;
            let bytes = std::slice::from_raw_parts(start as *const u8, len as usize);
            let verdict = bulkhead_verify::verify(bytes).map(|verified| verified.image().header);
            sys::unmap(start, len.max(1));
            verdict
        };
        let damaged =
            |cause: String| Error::Translation { path: path.display().to_string(), cause };
        Ok(Self { file, len, header: verdict.map_err(|rejection| damaged(rejection.to_string()))? })
    }

    pub fn header(&self) -> Header {
        self.header
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn descriptor(&self) -> i32 {
        self.file.as_raw_fd()
    }
}

/// `perf` finds names only for code that is mapped from a file, so a user may vouch for their own.
fn is_profiled_user(user: u32) -> bool {
    // SAFETY: it takes no arguments and changes nothing.
    let own = unsafe { sys::call(libc::SYS_geteuid, &[]) };
    own == Ok(user.into()) && std::env::var_os(PROFILE_VARIABLE).is_some_and(|value| value == "1")
}

fn seal(mut contents: impl Read) -> io::Result<File> {
    let create = |flags: u32| {
        let flags = flags | libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the name is terminated, and the new descriptor has no other owner.
        unsafe {
            sys::call(libc::SYS_memfd_create, &[c"bulkhead-code".as_ptr() as u64, flags.into()])
                .map(|descriptor| File::from_raw_fd(descriptor as i32))
        }
    };
    // Kernels before 6.3 know no such flag, and later ones can be set to log its absence.
    let mut file = create(libc::MFD_NOEXEC_SEAL).or_else(|Errno(_)| create(0))?;
    io::copy(&mut contents, &mut file)?;
    let seals = libc::F_SEAL_WRITE | libc::F_SEAL_GROW | libc::F_SEAL_SHRINK | libc::F_SEAL_SEAL;
    let arguments = [file.as_raw_fd() as u64, libc::F_ADD_SEALS as u64, seals as u64];
    // SAFETY: the descriptor is ours, and the call takes no pointer.
    unsafe { sys::call(libc::SYS_fcntl, &arguments) }?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use bulkhead_abi::image;
    use std::os::unix::fs::FileExt;

    const SYSCALL: [u8; 2] = [0x0f, 0x05];

    /// A file that anyone may write, and a path to it.
    fn open_file(code: &[u8]) -> (File, String) {
        // SAFETY: the name is terminated, and the new descriptor has no other owner.
        let file = unsafe { File::from_raw_fd(libc::memfd_create(c"image".as_ptr(), 0)) };
        file.write_all_at(&image::build(0x1000..0x2000, 0x2000, code, []), 0).unwrap();
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        (file, path)
    }

    #[test]
    fn an_image_is_verified_whoever_made_it() {
        let (_file, path) = open_file(&SYSCALL);
        let error = Translation::open(path.as_ref()).err().unwrap().to_string();
        assert!(error.contains("rule Opcode"), "{error}");
    }

    #[test]
    fn nothing_changes_an_image_after_its_check() {
        let (file, path) = open_file(&[0x90; 2]);
        let translation = Translation::open(path.as_ref()).unwrap();
        let (start, mut code) = (translation.header.code_bytes().start as u64, [0; 2]);
        file.write_all_at(&SYSCALL, start).unwrap();
        assert!(translation.file.write_all_at(&SYSCALL, start).is_err());
        translation.file.read_exact_at(&mut code, start).unwrap();
        assert_eq!(code, [0x90; 2]);
    }
}
