//! `fcntl` and `ioctl`. What is left out signals other processes, types into a terminal, takes one
//! over, or is unknown.

use super::Files;
use super::descriptors::Descriptors;
use super::open::STATUS_FLAGS;
use crate::broker::Argument::{Bytes, Descriptor, Fixed, Value};
use crate::broker::{Request, Served, deny, fail};
use crate::sys::lock;

/// The kernel's `termios` and `termios2`.
const TERMIOS: u64 = 36;
const TERMIOS2: u64 = 44;

impl Files {
    pub(super) fn fcntl(&self, request: &Request) -> Served {
        let [number, command, argument, ..] = request.arguments;
        let open = self.get(number)?;
        let passed = match command as i32 {
            libc::F_DUPFD | libc::F_DUPFD_CLOEXEC if !Descriptors::is_valid(argument) => {
                return fail(libc::EINVAL);
            }
            command @ (libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) => {
                let (copy, closes) = (open.copy()?, command == libc::F_DUPFD_CLOEXEC);
                return Ok(lock(&self.descriptors).add(copy, argument as u32, closes)?);
            }
            libc::F_GETFD => {
                return Ok(lock(&self.descriptors).entry(number)?.closes_on_exec.into());
            }
            libc::F_SETFD => return self.close_on_exec(number, argument & 1 != 0),
            libc::F_SETFL if argument as i32 & libc::O_ASYNC != 0 => return deny(libc::EPERM),
            libc::F_SETFL => Fixed(argument & STATUS_FLAGS as u64),
            libc::F_GETFL | libc::F_GETPIPE_SZ | libc::F_SETPIPE_SZ => Value,
            libc::F_GETLK..=libc::F_SETLKW | libc::F_OFD_GETLK..=libc::F_OFD_SETLKW => {
                Bytes(size_of::<libc::flock>() as u64)
            }
            _ => return deny(libc::EPERM),
        };
        self.forward(request, &[Descriptor, Value, passed])
    }

    pub(super) fn ioctl(&self, request: &Request) -> Served {
        let [number, command, ..] = request.arguments;
        self.get(number)?;
        let passed = match u64::from(command as u32) {
            libc::FIOCLEX => return self.close_on_exec(number, true),
            libc::FIONCLEX => return self.close_on_exec(number, false),
            libc::TCGETS..=libc::TCSETSF => Bytes(TERMIOS),
            libc::TCGETS2 | libc::TCSETS2..=libc::TCSETSF2 => Bytes(TERMIOS2),
            libc::TIOCGWINSZ => Bytes(size_of::<libc::winsize>() as u64),
            libc::TIOCGPGRP | libc::TIOCGSID | libc::TIOCOUTQ => Bytes(4),
            libc::FIONREAD | libc::FIONBIO => Bytes(4),
            libc::TCSBRK | libc::TCXONC | libc::TCFLSH => Value,
            // `cp` tries this first.
            libc::FICLONE => return fail(libc::EOPNOTSUPP),
            command if command >> 8 == u64::from(b'T') => return deny(libc::EPERM),
            _ => return deny(libc::ENOTTY),
        };
        self.forward(request, &[Descriptor, Value, passed])
    }

    fn close_on_exec(&self, number: u64, closes: bool) -> Served {
        lock(&self.descriptors).entry(number)?.closes_on_exec = closes;
        Ok(0)
    }
}
