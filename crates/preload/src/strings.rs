//! Vectors of C strings, as `exec` takes them, and text in fixed buffers.

use arrayvec::ArrayString;
use std::ffi::{CStr, c_char};
use std::fmt::{self, Write};
use std::marker::PhantomData;

/// An `argv` or `envp`. Null counts as empty, as it does for the kernel.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Strings<'a>(*const *const c_char, PhantomData<&'a CStr>);

impl<'a> Strings<'a> {
    pub(crate) const NONE: Self = Self(std::ptr::null(), PhantomData);

    /// # Safety
    /// `vector` must be null, or hold C strings and end in null for as long as `'a`.
    pub(crate) unsafe fn new(vector: *const *const c_char) -> Self {
        Self(vector, PhantomData)
    }

    /// The process's environment. Shells define their own `getenv`, so that is no way to read it.
    pub(crate) fn environ() -> Self {
        unsafe extern "C" {
            static mut environ: *const *const c_char;
        }
        // SAFETY: libc keeps it valid, unless the program changes it while another thread uses it.
        unsafe { Self::new(environ) }
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = &'a CStr> + Clone {
        (0..).take_while(move |_| !self.0.is_null()).map_while(move |index| {
            // SAFETY: the walk ends at the vector's null.
            let string = unsafe { *self.0.add(index) };
            // SAFETY: every entry before that is a C string.
            (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) })
        })
    }

    /// Every value that an environment gives to `name`. `getenv` takes the first.
    pub(crate) fn values(self, name: &str) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.iter().filter_map(move |entry| value_of(entry.to_bytes(), name))
    }

    pub(crate) fn value(self, name: &str) -> Option<&'a [u8]> {
        self.values(name).next()
    }
}

pub(crate) fn value_of<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// As much of `text` as fits. It is cut between characters.
pub(crate) fn clipped<const N: usize>(text: fmt::Arguments) -> ArrayString<N> {
    struct Clip<const N: usize>(ArrayString<N>);
    impl<const N: usize> Write for Clip<N> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            text.chars().try_for_each(|character| self.0.write_char(character))
        }
    }
    let mut clip = Clip(ArrayString::new());
    // The only error is a full buffer.
    let _ = clip.write_fmt(text);
    clip.0
}

#[cfg(test)]
pub(crate) fn with_strings<R>(strings: &[&str], body: impl FnOnce(Strings) -> R) -> R {
    let owned: Vec<_> = strings.iter().map(|text| std::ffi::CString::new(*text).unwrap()).collect();
    let vector: Vec<_> = owned.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: the vector ends in null, and outlives the call.
    body(unsafe { Strings::new(vector.as_ptr()) })
}
