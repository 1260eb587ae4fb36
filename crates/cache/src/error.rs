use std::io;
use std::path::PathBuf;

/// Each message gives the cause, then the next step.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot use {directory:?} as the cache: {cause}\n  \
         Set BULKHEAD_CACHE to a directory that you can write."
    )]
    Unusable { directory: PathBuf, cause: io::Error },
    #[error(
        "cannot write to the cache {directory:?}: {cause}\n  \
         Make room or allow writing there, or set BULKHEAD_CACHE to another directory."
    )]
    Write { directory: PathBuf, cause: io::Error },
    #[error(
        "the cache {directory:?} holds native code, but {part:?} belongs to another user \
         (uid {owner})\n  \
         Set BULKHEAD_CACHE to a directory that only you or root can change."
    )]
    ForeignOwner { directory: PathBuf, part: PathBuf, owner: u32 },
    #[error(
        "the cache {directory:?} holds native code, but other users can write to {part:?}\n  \
         Run `chmod go-w` on it, or set BULKHEAD_CACHE to a directory that only you or root can \
         change."
    )]
    WritableByOthers { directory: PathBuf, part: PathBuf },
    #[error(
        "the cache's path {directory:?} {problem}, so LD_PRELOAD and LD_AUDIT cannot hold it\n  \
         Set BULKHEAD_CACHE to a directory with a plainer path."
    )]
    Unloadable { directory: PathBuf, problem: &'static str },
    #[error(
        "the cache {directory:?} is on a file system mounted noexec, so no code can be loaded from \
         it\n  \
         Set BULKHEAD_CACHE to a directory on another file system."
    )]
    NoExec { directory: PathBuf },
}
