//! The environment as the program started with it. It is copied, because programs clear it, and
//! nginx writes its process title over it.

use crate::Strings;
use crate::libraries::Libraries;
use crate::names::{COMMAND_VARIABLE, LIBRARIES_VARIABLE, RESTORING_PREFIX, SESSION_VARIABLE};
use crate::sys::{self, stop};
use core::ffi::{CStr, c_char};
use core::{mem, slice};

pub struct Settings {
    pub session: &'static CStr,
    pub command: &'static CStr,
    pub libraries: Libraries,
    /// For the command.
    pub environment: Strings,
}

impl Settings {
    /// Gives `None` in a shell that is about to put missing variables back. Any other program
    /// stops if one is missing.
    ///
    /// # Safety
    /// Both vectors must hold C strings and end in null.
    pub unsafe fn read(arguments: Strings, environment: Strings) -> Option<Self> {
        // SAFETY: the caller vouches for the vectors.
        let (arguments, entries) = unsafe { (strings(arguments), strings(environment)) };
        let require = |name: &'static str| {
            let value = entries.clone().find_map(|entry| value_of(entry, name));
            value.filter(|value| value != b"\0").ok_or(name)
        };
        let (session, command, libraries) =
            match [SESSION_VARIABLE, COMMAND_VARIABLE, LIBRARIES_VARIABLE].map(require) {
                [Ok(session), Ok(command), Ok(libraries)] => (session, command, libraries),
                _ if is_restoring_shell(arguments) => return None,
                [Err(name), ..] | [_, Err(name), _] | [.., Err(name)] => stop(&[
                    b"the auditor is loaded but ",
                    name.as_bytes(),
                    b" is not set, so the program stops. Start it with `bulkhead run`, and let \
                      it keep the BULKHEAD_ variables",
                ]),
            };

        let kept = entries.clone().filter(|entry| is_for_command(entry));
        let vector_len = kept.clone().count() + 1;
        let room_len = 2 * libraries.len();
        let text_len =
            kept.clone().chain([session, command]).map(<[u8]>::len).sum::<usize>() + room_len;
        let Some(memory) = sys::allocate(vector_len * size_of::<usize>() + text_len) else {
            stop(&[b"the auditor has no memory, so the program stops. Raise `ulimit -v`"])
        };
        // SAFETY: the memory is fresh, aligned and zeroed, and as long as the two parts together.
        let (vector, text) = unsafe {
            let vector = slice::from_raw_parts_mut(memory.cast::<*const c_char>(), vector_len);
            (
                vector,
                slice::from_raw_parts_mut(memory.add(vector_len * size_of::<usize>()), text_len),
            )
        };
        let (room, mut text) = text.split_at_mut(room_len);
        let mut keep = |string: &[u8]| -> &'static mut [u8] {
            let (copy, rest) = mem::take(&mut text).split_at_mut(string.len());
            copy.copy_from_slice(string);
            text = rest;
            copy
        };
        for (slot, entry) in vector.iter_mut().zip(kept) {
            *slot = keep(entry).as_ptr().cast();
        }
        Some(Self {
            session: CStr::from_bytes_until_nul(keep(session)).unwrap_or_default(),
            command: CStr::from_bytes_until_nul(keep(command)).unwrap_or_default(),
            libraries: Libraries::new(libraries, room),
            environment: vector.as_ptr(),
        })
    }
}

fn is_restoring_shell<'a>(mut arguments: impl Iterator<Item = &'a [u8]>) -> bool {
    arguments.next() == Some(b"sh\0")
        && arguments.next() == Some(b"-c\0")
        && arguments.last().is_some_and(|command| command.starts_with(RESTORING_PREFIX.as_bytes()))
}

/// The command runs outside the session. The loader's other switches go too: under `ldd`, it would
/// list its own libraries instead of running.
fn is_for_command(entry: &[u8]) -> bool {
    value_of(entry, SESSION_VARIABLE).is_none()
        && (!entry.starts_with(b"LD_") || entry.starts_with(b"LD_LIBRARY_PATH="))
}

fn value_of<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// Each string with its NUL.
///
/// # Safety
/// The vector must hold C strings and end in null, for as long as the result is used.
unsafe fn strings<'a>(vector: Strings) -> impl Iterator<Item = &'a [u8]> + Clone {
    (0..).map_while(move |index| {
        // SAFETY: the walk ends at the null.
        unsafe {
            (*vector.add(index)).as_ref().map(|text| CStr::from_ptr(text).to_bytes_with_nul())
        }
    })
}
