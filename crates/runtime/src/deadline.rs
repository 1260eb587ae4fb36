//! Deadlines, counted in a thread's CPU time and in the time that it waits in the broker.
//!
//! A wall-clock timer would give the host spurious `EINTR`s. This one ticks only while its thread
//! runs, and is left running between calls, so a call makes no system call for it.

use crate::signal::notice;
use crate::sys::{self, address};
use std::cell::Cell;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(4);

/// The time that one call has left.
pub struct Budget {
    /// In nanoseconds.
    left: Cell<u64>,
    /// The first tick may come just after the call began, so it is free.
    ticked: Cell<bool>,
}

const UNLIMITED: u64 = u64::MAX;

/// What each call's budget starts at.
#[derive(Clone, Copy)]
pub struct Allowance(u64);

impl Allowance {
    /// A policy allows no deadline of centuries.
    pub fn new(deadline: Option<Duration>) -> Self {
        Self(deadline.map_or(UNLIMITED, |time| time.as_nanos() as u64))
    }
}

impl From<Allowance> for Budget {
    #[inline(always)]
    fn from(allowance: Allowance) -> Self {
        Self { left: Cell::new(allowance.0), ticked: Cell::new(false) }
    }
}

impl Budget {
    pub fn new(deadline: Option<Duration>) -> Self {
        Allowance::new(deadline).into()
    }

    #[inline(always)]
    pub fn left(&self) -> Option<Duration> {
        Some(self.left.get()).filter(|left| *left != UNLIMITED).map(Duration::from_nanos)
    }

    /// Returns what was left.
    pub fn replace(&self, left: Option<Duration>) -> Option<Duration> {
        let old = self.left();
        self.left.set(Allowance::new(left).0);
        old
    }

    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.left.get() == 0
    }

    pub fn charge(&self, time: Duration) {
        self.replace(self.left().map(|left| left.saturating_sub(time)));
    }

    pub fn tick(&self, missed: u32) {
        if self.ticked.replace(true) {
            self.charge(TICK * missed.saturating_add(1));
        }
    }
}

/// Charges for the time between callbacks. A tick that falls in a callback is not the library's, so
/// one that calls back often might never be charged otherwise.
pub struct Meter<'a> {
    budget: &'a Budget,
    started: Option<Instant>,
    /// The time that it has run since the budget was `last_seen`.
    unseen: Duration,
    last_seen: Option<Duration>,
}

impl<'a> Meter<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, started: None, unseen: Duration::ZERO, last_seen: None }
    }

    #[inline(always)]
    pub fn start(&mut self) {
        if self.budget.left().is_some() {
            self.started = Some(Instant::now());
        }
    }

    #[inline(always)]
    pub fn stop(&mut self) {
        if let Some(started) = self.started {
            self.add(started.elapsed());
        }
    }

    #[cold]
    fn add(&mut self, time: Duration) {
        let was_charged = self.budget.left() != self.last_seen;
        // This is the wall's clock, and the thread may have been kept waiting for a processor.
        self.unseen = if was_charged { Duration::ZERO } else { self.unseen + time.min(TICK) };
        if self.unseen >= 3 * TICK {
            self.budget.charge(std::mem::take(&mut self.unseen));
        }
        self.last_seen = self.budget.left();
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
