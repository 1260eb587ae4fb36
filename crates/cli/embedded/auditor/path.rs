//! Paths, without a heap. An operation gives `None` if its result would not fit.

use crate::sys::{self, Descriptor};
use core::ffi::CStr;

const PATH_MAX: usize = 4096;

pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// `bytes[len]` is always NUL.
pub struct PathBuffer {
    bytes: [u8; PATH_MAX],
    len: usize,
}

impl PathBuffer {
    pub const EMPTY: Self = Self { bytes: [0; PATH_MAX], len: 0 };

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }

    pub fn clear(&mut self) {
        self.end_at(0);
    }

    pub fn set(&mut self, text: &[u8]) -> Option<()> {
        self.clear();
        self.push(text)
    }

    /// Sets this to `name` with `$ORIGIN` replaced by the directory of `asker`, which is empty for
    /// the program itself.
    pub fn expand(&mut self, mut name: &[u8], asker: &[u8]) -> Option<()> {
        self.clear();
        while let Some(dollar) = name.iter().position(|&byte| byte == b'$') {
            self.push(&name[..dollar])?;
            name = &name[dollar + 1..];
            let ends_word = |rest: &&[u8]| {
                !rest.first().is_some_and(|&c| c.is_ascii_alphanumeric() || c == b'_')
            };
            match name.strip_prefix(b"{ORIGIN}").or(name.strip_prefix(b"ORIGIN").filter(ends_word))
            {
                Some(rest) => {
                    self.push_origin(asker)?;
                    name = rest;
                }
                None => self.push(b"$")?,
            }
        }
        self.push(name)
    }

    pub fn make_absolute(&mut self) -> Option<()> {
        if self.bytes[0] == b'/' {
            return Some(());
        }
        let relative = self.len;
        let directory = sys::working_directory(self.spare())?.len();
        self.end_at(relative + directory);
        self.push(b"/")?;
        self.bytes[..self.len].rotate_left(relative);
        Some(())
    }

    /// Sets this to the path of the program, or to nothing.
    pub fn set_to_program(&mut self) {
        let len = sys::read_link(c"/proc/self/exe", &mut self.bytes[..PATH_MAX - 1]);
        let len = len.map_or(0, <[u8]>::len);
        self.end_at(len);
    }

    /// Makes a path through this process's own descriptors mean the same to another process.
    pub fn name_this_process(&mut self) -> Option<()> {
        let spellings: [(&[u8], &[u8]); 3] =
            [(b"/proc/self/", b"/"), (b"/proc/thread-self/", b"/"), (b"/dev/fd/", b"/fd/")];
        let mut spellings = spellings.into_iter();
        let Some((old, new)) = spellings.find(|(old, _)| self.as_bytes().starts_with(old)) else {
            return Some(());
        };
        let (mut pid, mut whole) = ([0; 16], Self::EMPTY);
        let pid = sys::read_link(c"/proc/self", &mut pid)?;
        let parts = [b"/proc/", pid, new, &self.as_bytes()[old.len()..]];
        parts.into_iter().try_for_each(|part| whole.push(part))?;
        self.set(whole.as_bytes())
    }

    /// Sets this to all that `source` gives, less a final newline.
    pub fn read_line(&mut self, source: &Descriptor) -> Option<()> {
        self.clear();
        while let count @ 1.. = source.read(self.spare())? {
            self.end_at(self.len + count);
        }
        let was_whole = !self.spare().is_empty();
        self.end_at(self.len - usize::from(self.as_bytes().ends_with(b"\n")));
        was_whole.then_some(())
    }

    fn push_origin(&mut self, asker: &[u8]) -> Option<()> {
        let start = self.len;
        if asker.is_empty() {
            let len = sys::read_link(c"/proc/self/exe", self.spare())?.len();
            self.end_at(start + len);
        } else {
            self.push(asker)?;
        }
        let slash = self.as_bytes()[start..].iter().rposition(|&byte| byte == b'/')?;
        self.end_at(start + slash.max(1));
        Some(())
    }

    pub fn push(&mut self, text: &[u8]) -> Option<()> {
        self.spare().get_mut(..text.len())?.copy_from_slice(text);
        self.end_at(self.len + text.len());
        Some(())
    }

    fn spare(&mut self) -> &mut [u8] {
        &mut self.bytes[self.len..PATH_MAX - 1]
    }

    fn end_at(&mut self, len: usize) {
        self.len = len;
        self.bytes[len] = 0;
    }
}
