//! Chooses the cache's directory, and refuses one that cannot safely hold native code.

use crate::Error;
use rustix::fs::{Access, StatVfsMountFlags};
use rustix::process::geteuid;
use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Names the cache's directory.
pub const VARIABLE: &str = "BULKHEAD_CACHE";

pub const OTHERS_WRITE: u32 = 0o022;
const STICKY: u32 = 0o1000;
/// The loader silently drops an item of `LD_AUDIT` that has 255 bytes or more.
const MAX_PATH: usize = 200;

pub fn selected() -> Result<PathBuf, Error> {
    if let Some(directory) = env::var_os(VARIABLE).filter(|value| !value.is_empty()) {
        return prepare(Path::new(&directory));
    }
    match default().map(|directory| prepare(&directory)) {
        None | Some(Err(Error::Unusable { .. })) => temporary(),
        Some(result) => result,
    }
}

/// A directory that this user can write. The environment may still be another user's.
pub fn spare() -> Result<PathBuf, Error> {
    let own = default().and_then(|directory| prepare(&directory).ok());
    own.filter(|directory| is_writable(directory)).map_or_else(temporary, Ok)
}

fn default() -> Option<PathBuf> {
    if geteuid().is_root() {
        return Some("/var/cache/bulkhead".into());
    }
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
    Some(base.join("bulkhead"))
}

fn temporary() -> Result<PathBuf, Error> {
    let directory = env::temp_dir().join(format!("bulkhead-{}", geteuid().as_raw()));
    // Anyone could have put a link here, to steer our writes.
    match directory.symlink_metadata() {
        Ok(found) if !is_trusted_owner(found.uid()) => {
            Err(Error::ForeignOwner { part: directory.clone(), directory, owner: found.uid() })
        }
        _ => prepare(&directory),
    }
}

/// Creates and checks a directory, and returns its real path.
pub fn prepare(directory: &Path) -> Result<PathBuf, Error> {
    let unusable = |cause| Error::Unusable { directory: directory.to_owned(), cause };
    create(&std::path::absolute(directory).map_err(unusable)?).map_err(unusable)?;
    let directory = directory.canonicalize().map_err(unusable)?;

    for part in directory.ancestors() {
        let metadata = part.symlink_metadata().map_err(unusable)?;
        let is_sticky_ancestor = metadata.mode() & STICKY != 0 && part != directory;
        let part = part.to_owned();
        if !is_trusted_owner(metadata.uid()) {
            return Err(Error::ForeignOwner { directory, part, owner: metadata.uid() });
        }
        if metadata.mode() & OTHERS_WRITE != 0 && !is_sticky_ancestor {
            return Err(Error::WritableByOthers { directory, part });
        }
    }
    if let Some(problem) = path_problem(directory.as_os_str().as_bytes()) {
        return Err(Error::Unloadable { directory, problem });
    }
    let mount = rustix::fs::statvfs(&directory).map_err(|error| unusable(error.into()))?;
    if mount.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(Error::NoExec { directory });
    }
    Ok(directory)
}

fn path_problem(path: &[u8]) -> Option<&'static str> {
    if path.len() > MAX_PATH {
        return Some("is longer than 200 bytes");
    }
    path.iter().find_map(|byte| match byte {
        b':' => Some("has a colon"),
        b' ' => Some("has a space"),
        b'$' => Some("has a dollar sign"),
        _ => None,
    })
}

/// Root's directories are open to all, whatever the umask: its children may change user.
fn create(directory: &Path) -> io::Result<()> {
    if directory.is_dir() {
        return Ok(());
    }
    if let Some(parent) = directory.parent() {
        create(parent)?;
    }
    let mode = if geteuid().is_root() { 0o755 } else { 0o700 };
    match DirBuilder::new().mode(mode).create(directory) {
        Ok(()) => fs::set_permissions(directory, Permissions::from_mode(mode)),
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        Err(_) if directory.is_dir() => Ok(()),
        Err(_) => Err(ErrorKind::NotADirectory.into()),
    }
}

pub fn is_writable(directory: &Path) -> bool {
    rustix::fs::access(directory, Access::WRITE_OK).is_ok()
}

pub fn is_trusted_owner(owner: u32) -> bool {
    owner == 0 || owner == geteuid().as_raw()
}
