//! Brokered calls that block. Each counts against the deadline, and lets signals in meanwhile.

use super::Request;
use crate::sys::{self, Errno, address};
use std::time::{Duration, Instant};

const TIMED_OUT: Errno = Errno(libc::ETIMEDOUT);
const INVALID: Errno = Errno(libc::EINVAL);
/// Longer than any machine stays up. With a timeout, a signal always ends the wait.
const FOREVER: Duration = Duration::from_secs(1 << 32);

impl Request<'_> {
    pub(super) fn futex(&self) -> sys::Result {
        let [word, operation, value, timeout, _, bits] = self.arguments;
        let word = self.sandbox.window.locate(word, 4)?;
        let realtime = operation as i32 & libc::FUTEX_CLOCK_REALTIME != 0;
        let clock = if realtime { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC };
        let any_waiter = bits as u32 == u32::MAX;
        let limit =
            |clock| if timeout == 0 { Ok(FOREVER) } else { self.time_until(clock, timeout) };
        match operation as i32 & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) {
            libc::FUTEX_WAIT => self.wait(word, value, limit(None)?),
            libc::FUTEX_WAIT_BITSET if any_waiter => self.wait(word, value, limit(Some(clock))?),
            libc::FUTEX_WAKE => wake(word, value),
            libc::FUTEX_WAKE_BITSET if any_waiter => wake(word, value),
            _ => Err(super::UNSUPPORTED),
        }
    }

    /// `clock` is given when the time at `time` is a moment on it, and not a length.
    pub(super) fn sleep(&self, clock: Option<i32>, time: u64, remainder: u64) -> sys::Result {
        let (length, start) = (self.time_until(clock, time)?, Instant::now());
        match self.wait(address(&0_u32), 0, length) {
            Err(TIMED_OUT) => Ok(0),
            _ => {
                // The window may have been rewound while a signal handler ran.
                if clock.is_none() && remainder != 0 && self.presence.is_current() {
                    let left = sys::timespec(length.saturating_sub(start.elapsed()));
                    self.sandbox.window.write(remainder, [left.tv_sec, left.tv_nsec])?;
                }
                Err(Errno(libc::EINTR))
            }
        }
    }

    pub(super) fn pause(&self) -> sys::Result {
        self.wait(address(&0_u32), 0, FOREVER).and(Err(Errno(libc::EINTR)))
    }

    fn time_until(&self, clock: Option<i32>, time: u64) -> sys::Result<Duration> {
        let time = duration(self.sandbox.window.read(time)?)?;
        let mut now = [0; 2];
        match clock {
            Some(..0) => return Err(INVALID),
            // SAFETY: a `timespec` is two words.
            Some(clock) => unsafe {
                sys::call(libc::SYS_clock_gettime, &[clock as u64, address(&raw mut now)])
            }?,
            None => 0,
        };
        Ok(time.saturating_sub(duration(now)?))
    }

    fn wait(&self, word: u64, expected: u64, limit: Duration) -> sys::Result {
        let budget = &self.presence.budget;
        let timeout = sys::timespec(budget.left().unwrap_or(FOREVER).min(limit));
        // Private, so that it can meet no futex of another process.
        let operation = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as u64;
        let start = Instant::now();
        // SAFETY: the kernel only reads the word and the timeout.
        let result = self.presence.with_signals(|| unsafe {
            sys::call(libc::SYS_futex, &[word, operation, expected, address(&timeout)])
        });
        budget.charge(start.elapsed());
        if self.presence.must_leave() {
            self.presence.bar_entry();
        }
        result
    }
}

fn wake(word: u64, count: u64) -> sys::Result {
    // SAFETY: waking touches no memory.
    unsafe {
        sys::call(
            libc::SYS_futex,
            &[word, (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as u64, count],
        )
    }
}

fn duration([seconds, nanoseconds]: [i64; 2]) -> sys::Result<Duration> {
    let valid = seconds >= 0 && (0..1_000_000_000).contains(&nanoseconds);
    valid.then(|| Duration::new(seconds as u64, nanoseconds as u32)).ok_or(INVALID)
}
