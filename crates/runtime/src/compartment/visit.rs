//! One stay of a host thread in a compartment, in which it may call several functions.

use super::Compartment;
use super::loan::MAX_LARGE_LOANS;
use super::rewind::Caller;
use super::seat::{Context, Seat};

use crate::fault::{Cause, Failure, Site};
use crate::switch::{self, INTERRUPT};
use crate::thread::lane::Lane;
use crate::thread::presence::{self, AWAY, Presence};
use crate::thread::{self, Thread};

use crate::window::Window;
use arrayvec::ArrayVec;
use bulkhead_abi::event::Event;
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::{Relaxed, Release};

/// A library in a loop could fill the disk with denials, so past this many only ever rarer ones
/// are logged.
const DENIALS_LOGGED: u64 = 100;

pub struct Visit<'a> {
    pub compartment: &'a Compartment,

    pub(super) seat: &'a Seat,
    pub(super) presence: Presence<'a>,
    pub(super) site: &'a Site<'a>,
    pub(super) context: Cell<Context>,
    /// Loans that did not fit in the loan area, and came from the window's heap.
    pub(super) large_loans: RefCell<ArrayVec<u32, MAX_LARGE_LOANS>>,
}

impl Compartment {
    /// Runs `work` with a seat in the window. A fault in it is reported, and the window rewound.
    /// The thread must be in the runtime.
    #[inline(always)]
    pub fn visit<T>(
        &self,
        site: &Site,
        work: impl FnOnce(&Visit) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let thread = thread::current();
        let seat = self.seat(thread)?;
        if self.limits.deadline.is_some() {
            thread.timer.start().map_err(|_| &Cause::NoRoom("a timer for its deadline"))?;
        }
        let mut entered_in = presence::claim(&seat.state, &self.epoch);
        if entered_in % 2 == 1 {
            entered_in = self.claim_after_rewind(seat);
        }
        let presence = Presence {
            state: &seat.state,
            epoch: &self.epoch,
            entered_in,
            budget: self.allowance.into(),
            holds_lock: Cell::new(false),
            caller: Some(Caller { compartment: self, site }),
        };
        let visit = Visit {
            compartment: self,
            seat,
            presence,
            site,
            context: Cell::new(seat.last_context()),
            large_loans: RefCell::default(),
        };
        switch::write_slot(INTERRUPT, 0);
        // SAFETY: it is cleared below, and around any host code that might not return.
        unsafe { thread.set_presence(Some(&visit.presence)) };
        let ready = if seat.has_context(entered_in) { Ok(()) } else { visit.find_context() };
        let result = match ready {
            Ok(()) => work(&visit),
            Err(failure) => Err(failure),
        };
        let value = result.map_err(|failure| visit.end_in_failure(failure))?;
        thread.clear_presence();
        seat.state.store(AWAY, Release);
        Ok(value)
    }

    #[inline(always)]
    fn seat(&self, thread: &Thread) -> Result<&Seat, Failure> {
        let lane = match thread.lane.get() {
            Some(lane) if thread.prepared.get() => lane,
            _ => take_lane(thread)?,
        };
        Ok(&self.seats[lane])
    }

    /// Returns the epoch.
    #[cold]
    fn claim_after_rewind(&self, seat: &Seat) -> u64 {
        loop {
            seat.state.store(AWAY, Release);
            self.rewind();
            let epoch = presence::claim(&seat.state, &self.epoch);
            if epoch.is_multiple_of(2) {
                return epoch;
            }
        }
    }

    pub fn report_denial(&self, site: &Site, request: &str, path: Option<&str>) {
        let count = self.denials.fetch_add(1, Relaxed);
        if count < DENIALS_LOGGED || count.is_power_of_two() {
            (self.report)(&Event::Denied {
                compartment: self.name,
                function: site.function,
                request,
                path,
                allow: None,
            });
        }
    }
}

#[cold]
fn take_lane(thread: &Thread) -> Result<Lane, Failure> {
    thread.prepare().map_err(|_| &Cause::NoRoom("a signal stack for this thread"))?;
    thread.lane.set(thread.lane.get().or_else(|| Lane::acquire(thread.has_suspended_call.get())));
    thread.lane.get().ok_or(&Cause::NoRoom("another thread"))
}

impl Visit<'_> {
    /// Counts a call from the program.
    #[inline(always)]
    pub fn count_call(&self) {
        self.seat.calls.store(self.seat.calls.load(Relaxed) + 1, Relaxed);
    }
    #[inline(always)]
    pub fn window(&self) -> &Window {
        &self.compartment.sandbox.window
    }

    #[inline(always)]
    pub fn epoch(&self) -> u64 {
        self.presence.entered_in
    }

    /// Fails if the window was condemned during this visit, when nothing in it can be believed.
    #[inline(always)]
    pub fn check_current(&self) -> Result<(), Failure> {
        if self.presence.is_current() { Ok(()) } else { Err(&Cause::Rewound) }
    }

    #[cold]
    fn end_in_failure(&self, mut failure: Failure) -> Failure {
        let thread = thread::current();
        if let Cause::NoRoom(_) = failure {
            failure = self.end_loans().err().unwrap_or(failure);
        }
        if failure.is_fault() {
            self.compartment.condemn(self.epoch());
            self.compartment.report_fault(failure, self.site, thread.stopped_at.take());
        }
        thread.clear_presence();
        self.presence.release(AWAY);
        if matches!(failure, Cause::Fault(..) | Cause::Lie(_) | Cause::Rewound) {
            self.compartment.rewind();
        }
        failure
    }
}
