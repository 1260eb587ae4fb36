//! From a path to the real path that it leads to, as `realpath` finds it. The answer is not
//! trusted, except that it is absolute and has no `..`.

use super::host;
use crate::sys::{self, Errno};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const OWN_PROGRAM: &str = "/proc/self/exe";
pub const OWN_MAPS: &str = "/proc/self/maps";
const MAX_LINKS: usize = 40;

pub struct Lookup {
    pub path: PathBuf,
    /// It was spelled as only a directory can be.
    pub is_directory: bool,
}

impl Lookup {
    pub fn flags(&self) -> i32 {
        if self.is_directory { libc::O_DIRECTORY } else { 0 }
    }
}

/// The window's descriptor that a real path stands for.
pub fn descriptor(path: &Path) -> Option<u32> {
    path.strip_prefix("/proc/self/fd").ok()?.to_str()?.parse().ok()
}

/// Unlike `Path::components`, this keeps a last `.` or empty name.
fn names(path: &Path) -> impl DoubleEndedIterator<Item = &OsStr> {
    path.as_os_str().as_bytes().split(|byte| *byte == b'/').map(OsStr::from_bytes)
}

fn is_here(name: &OsStr) -> bool {
    name.is_empty() || name == "."
}

/// The quick way, for an absolute path that is real already.
pub fn direct(path: &Path, follow: bool) -> Option<Lookup> {
    let is_direct = names(path).all(|name| name != "..")
        && host::pin_with(path, if follow { 0 } else { libc::O_NOFOLLOW }).err()
            != Some(Errno(libc::ELOOP));
    let is_directory = names(path).next_back().is_some_and(is_here);
    is_direct.then(|| Lookup { path: path.components().collect(), is_directory })
}

/// Follows an absolute path a name at a time. `visit` hears of each step, and says whether the
/// window may know what is there. If not, the step never fails.
pub fn walk(
    path: &Path,
    follow: bool,
    mut visit: impl FnMut(&Path) -> bool,
) -> sys::Result<Lookup> {
    let mut rest: Vec<OsString> = names(path).rev().map(OsStr::to_owned).collect();
    let (mut path, mut is_directory, mut links) = (PathBuf::from("/"), false, 0);
    while let Some(name) = rest.pop() {
        is_directory = is_here(&name) || name == "..";
        if is_directory {
            if name == ".." {
                path.pop();
            }
            continue;
        }
        path.push(name);
        let is_known = visit(&path);
        // The links in `/proc` describe the host.
        if rest.is_empty() && !follow || path.starts_with("/proc") {
            continue;
        }
        let must_be_directory = is_known && rest.iter().rev().any(|name| !is_here(name));
        match path.symlink_metadata() {
            Ok(status) if status.is_symlink() && links < MAX_LINKS => {
                links += 1;
                let Ok(target) = path.read_link() else { continue };
                rest.extend(names(&target).rev().map(OsStr::to_owned));
                path.pop();
                if target.is_absolute() {
                    path = "/".into();
                }
            }
            Ok(status) if status.is_symlink() && is_known => return Err(Errno(libc::ELOOP)),
            Ok(status) if !status.is_dir() && must_be_directory => {
                return Err(Errno(libc::ENOTDIR));
            }
            Err(error) if must_be_directory => return Err(error.into()),
            _ => {}
        }
    }
    Ok(Lookup { path, is_directory })
}
