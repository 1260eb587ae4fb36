//! Deadlines, counted in a thread's CPU time and in the time that it waits in the broker.
//!
//! A wall-clock timer would give the host spurious `EINTR`s. This one ticks only while its thread
//! runs, and is left running between calls, so a call makes no system call for it.

use crate::signal::notice;
use crate::sys::{self, address};
use std::cell::Cell;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(4);

/// The time that one call has left.
pub struct Budget {
    left: Cell<Option<Duration>>,
    /// The first tick may come just after the call began, so it is free.
    ticked: Cell<bool>,
}

impl Budget {
    pub fn new(deadline: Option<Duration>) -> Self {
        Self { left: Cell::new(deadline), ticked: Cell::new(false) }
    }

    pub fn left(&self) -> Option<Duration> {
        self.left.get()
    }

    /// Returns what was left.
    pub fn replace(&self, left: Option<Duration>) -> Option<Duration> {
        self.left.replace(left)
    }

    pub fn is_spent(&self) -> bool {
        self.left() == Some(Duration::ZERO)
    }

    pub fn charge(&self, time: Duration) {
        self.left.set(self.left().map(|left| left.saturating_sub(time)));
    }

    pub fn tick(&self, missed: u32) {
        if self.ticked.replace(true) {
            self.charge(TICK * missed.saturating_add(1));
        }
    }
}

/// A thread's timer. All zeros is one that does not exist yet.
pub struct Timer {
    exists: Cell<bool>,
    running: Cell<bool>,
    id: Cell<i32>,
}

impl Timer {
    #[inline(always)]
    pub fn start(&self) -> sys::Result<()> {
        if self.running.get() { Ok(()) } else { self.start_now() }
    }

    #[cold]
    fn start_now(&self) -> sys::Result<()> {
        if !self.exists.get() {
            // SAFETY: all zeros is a valid `sigevent`, and the kernel writes one `int` to `id`.
            unsafe {
                let mut event: libc::sigevent = std::mem::zeroed();
                event.sigev_notify = libc::SIGEV_THREAD_ID;
                event.sigev_notify_thread_id = sys::thread_id();
                event.sigev_signo = notice::SIGNAL;
                event.sigev_value.sival_ptr = notice::tag() as _;
                let clock = libc::CLOCK_THREAD_CPUTIME_ID as u64;
                sys::call(
                    libc::SYS_timer_create,
                    &[clock, address(&event), address(self.id.as_ptr())],
                )?;
            }
            self.exists.set(true);
        }
        self.running.set(true);
        self.set_period(TICK)
    }

    pub fn stop(&self) {
        if self.running.take() {
            // It fails only for a timer that does not exist, and such a one is stopped.
            let _ = self.set_period(Duration::ZERO);
        }
    }

    fn set_period(&self, period: Duration) -> sys::Result<()> {
        let setting = [sys::timespec(period); 2];
        // SAFETY: an `itimerspec` is two `timespec`s, and the kernel only reads it.
        unsafe { sys::call(libc::SYS_timer_settime, &[self.id.get() as u64, 0, address(&setting)]) }
            .map(drop)
    }

    pub fn delete(&self) {
        if self.exists.get() {
            // SAFETY: the timer is this thread's own.
            let _ = unsafe { sys::call(libc::SYS_timer_delete, &[self.id.get() as u64]) };
        }
        self.forget();
    }

    /// Timers do not survive `fork`.
    pub fn forget(&self) {
        self.exists.set(false);
        self.running.set(false);
    }
}
