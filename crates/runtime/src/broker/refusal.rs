//! Why a brokered call failed: as it would have anywhere, or by the broker's choice.

use super::files::Access;
use crate::sys::Errno;
use crate::window::copy::Unreachable;
use std::path::PathBuf;

pub type Served<T = u64> = Result<T, Refusal>;

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Failed(Errno),
    /// Nothing would allow it.
    Denied(Errno),
    /// `lacks` is the grant that would allow it, if any would.
    Path {
        path: PathBuf,
        lacks: Option<Access>,
    },
}

pub fn fail<T>(errno: i32) -> Served<T> {
    Err(Refusal::Failed(Errno(errno)))
}

pub fn deny<T>(errno: i32) -> Served<T> {
    Err(Refusal::Denied(Errno(errno)))
}

impl Refusal {
    pub fn errno(&self) -> Errno {
        match self {
            Self::Failed(errno) | Self::Denied(errno) => *errno,
            Self::Path { .. } => super::DENIED,
        }
    }
}

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno)
    }
}

impl From<Unreachable> for Refusal {
    fn from(side: Unreachable) -> Self {
        Self::Failed(side.into())
    }
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.into())
    }
}
