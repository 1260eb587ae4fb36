//! Tells whether a file is one of the isolated libraries.

use crate::path::{PathBuffer, file_name};
use crate::sys;
use core::ffi::CStr;

/// For each library: its name and a NUL, then its path and a NUL if that is known, then a colon.
pub struct Libraries(&'static [u8]);

impl Libraries {
    /// Copies the variable's value, with its NUL, into `room`, which is twice as long.
    pub fn new(value: &[u8], room: &'static mut [u8]) -> Self {
        let mut len = 0;
        for item in value[..value.len() - 1].split(|&byte| byte == b':') {
            let copy = &mut room[len..][..item.len() + 2];
            copy[..item.len()].copy_from_slice(item);
            copy[item.len()..].copy_from_slice(b"\0:");
            copy.iter_mut().filter(|byte| **byte == b'\t').take(1).for_each(|tab| *tab = 0);
            len += copy.len();
        }
        Self(&room[..len])
    }

    /// The name of the library that the file at `path` is. A file chooses its own SONAME, or has
    /// none, so its name and its inode count too.
    pub fn find(&self, soname: Option<&[u8]>, path: &CStr) -> Option<&'static CStr> {
        let own_name = file_name(path.to_bytes());
        let named = |wanted: &[u8]| self.iter().find(|(name, _)| name.to_bytes() == wanted);
        let by_inode = || {
            let inode = sys::inode(path)?;
            let is_same = |other: &CStr| sys::inode(other) == Some(inode);
            self.iter().find(|&(name, found)| {
                is_same(found) || soname.is_none() && is_alias(path, name.to_bytes(), is_same)
            })
        };
        soname.and_then(named).or_else(|| named(own_name)).or_else(by_inode).map(|(name, _)| name)
    }

    /// Each name, with the path that was found for it at the start or an empty one.
    fn iter(&self) -> impl Iterator<Item = (&'static CStr, &'static CStr)> {
        self.0.split(|&byte| byte == b':').filter_map(|item| {
            let name = CStr::from_bytes_until_nul(item).ok().filter(|name| !name.is_empty())?;
            let path = CStr::from_bytes_until_nul(&item[name.count_bytes() + 1..]);
            Some((name, path.unwrap_or_default()))
        })
    }
}

/// Whether `path` is `name` with a longer version, or is the file that has that name beside it.
fn is_alias(path: &CStr, name: &[u8], is_same: impl Fn(&CStr) -> bool) -> bool {
    let (path, mut sibling) = (path.to_bytes(), PathBuffer::EMPTY);
    let (directory, own_name) = path.split_at(path.len() - file_name(path).len());
    matches!(own_name.strip_prefix(name), Some([b'.', b'0'..=b'9', ..]))
        || sibling.set(directory).and_then(|()| sibling.push(name)).is_some()
            && is_same(sibling.as_c_str())
}
