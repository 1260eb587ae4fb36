//! The variable that leads a new program to its tree's board.

use super::board::{Address, MOST_LIBRARIES, Use};
use crate::strings;
use arrayvec::{ArrayString, ArrayVec};
use std::ffi::{c_char, c_int, c_void};
use std::{fmt, mem};

pub(crate) const VARIABLE: &str = "BULKHEAD_USAGE";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Its process was the last member, so `exec` destroyed the board. It makes the next.
    Heir,
    /// The board counts it as on its way.
    Awaited,
    Guest,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub(super) session: u64,
    pub(super) address: Address,
    pub(super) role: Role,
    /// What an heir copies to the next board.
    pub(super) uses: ArrayVec<Use, MOST_LIBRARIES>,
}

impl Ticket {
    pub(super) fn parse(value: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(value).ok()?.split('.');
        let session = fields.next()?.parse().ok()?;
        let address =
            Address { id: fields.next()?.parse().ok()?, nonce: fields.next()?.parse().ok()? };
        let role =
            *[Role::Heir, Role::Awaited, Role::Guest].get(fields.next()?.parse::<usize>().ok()?)?;
        let digits = fields.next()?.bytes().take(MOST_LIBRARIES);
        let uses = digits
            .map(|digit| Use::from_number(digit.wrapping_sub(b'0')))
            .collect::<Option<_>>()?;
        Some(Self { session, address, role, uses })
    }

    pub(crate) fn value(&self) -> ArrayString<{ MOST_LIBRARIES + 64 }> {
        strings::clipped(format_args!("{self}"))
    }

    /// Puts it in this process's environment. That is safe only before threads start.
    pub(super) fn publish(&self) {
        type PutEnv = unsafe extern "C" fn(*const c_char) -> c_int;
        let entry = format!("{VARIABLE}={self}\0").leak();
        // SAFETY: this is libc's `putenv`, which keeps the string. A plain call could reach bash's
        // own, which does not work before its `main`.
        unsafe {
            let found = libc::dlsym(libc::RTLD_NEXT, c"putenv".as_ptr());
            mem::transmute::<*mut c_void, Option<PutEnv>>(found)
                .map(|put| put(entry.as_ptr().cast()));
        }
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { session, address: Address { id, nonce }, role, uses } = self;
        write!(out, "{session}.{id}.{nonce}.{}.", *role as u8)?;
        uses.iter().try_for_each(|&how| write!(out, "{}", how as u8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_ticket_survives_the_environment() {
        for role in [Role::Heir, Role::Awaited, Role::Guest] {
            let uses =
                [Use::None, Use::Loaded, Use::Called].into_iter().cycle().take(MOST_LIBRARIES);
            let address = Address { id: i32::MIN, nonce: u64::MAX };
            let ticket = Ticket { session: u64::MAX, address, role, uses: uses.collect() };
            assert_eq!(Ticket::parse(ticket.value().as_bytes()), Some(ticket));
        }
    }

    #[test]
    fn an_altered_ticket_is_no_ticket() {
        for value in ["", "1.2.3.0", "1.2.3.9.0", "1.2.3.0.7", "x.2.3.0.0"] {
            assert_eq!(Ticket::parse(value.as_bytes()), None, "{value}");
        }
    }
}
