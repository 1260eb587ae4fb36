//! One stay of a host thread in a compartment, in which it may call several functions.

use super::Compartment;
use super::loan::MAX_LARGE_LOANS;
use super::rewind::Caller;
use super::seat::{Context, Seat};
use crate::deadline::Budget;
use crate::fault::{Cause, Failure, Site};
use crate::switch::{self, INTERRUPT};
use crate::thread::lane::Lane;
use crate::thread::presence::{AWAY, Presence};
use crate::thread::{self, Thread};
use crate::unwind;
use crate::window::Window;
use arrayvec::ArrayVec;
use bulkhead_abi::event::{Event, Reason};
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

/// A library in a loop could fill the disk with denials, so past this many only ever rarer ones
/// are logged.
const DENIALS_LOGGED: u64 = 100;

pub struct Visit<'a> {
    pub compartment: &'a Compartment,
    pub(super) thread: &'static Thread,
    pub(super) seat: &'a Seat,
    pub(super) presence: &'a Presence<'a>,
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
        let caller = Caller { compartment: self, site };
        let mut presence = Presence {
            state: &seat.state,
            epoch: &self.epoch,
            entered_in: self.epoch.load(Acquire) & !1,
            budget: Budget::new(self.limits.deadline),
            holds_lock: Cell::new(false),
            on_abandon: &caller,
        };
        while !presence.claim() {
            presence.release(AWAY);
            self.rewind();
            presence.entered_in = self.epoch.load(Acquire) & !1;
        }
        let context = seat.context(presence.entered_in);
        let visit = Visit {
            compartment: self,
            thread,
            seat,
            presence: &presence,
            site,
            context: Cell::new(context.unwrap_or_default()),
            large_loans: RefCell::default(),
        };
        switch::write_slot(INTERRUPT, 0);
        // SAFETY: it is cleared below, and around any host code that might not return.
        unsafe { thread.set_presence(Some(&presence)) };
        let ready = if context.is_some() { Ok(()) } else { visit.find_context() };
        let result = ready.and_then(|()| work(&visit)).map_err(|failure| visit.settle(failure));
        thread.clear_presence();
        presence.release(AWAY);
        if matches!(result, Err(Cause::Fault(..) | Cause::Lie(_) | Cause::Rewound)) {
            self.rewind();
        }
        result
    }

    #[inline(always)]
    fn seat(&self, thread: &Thread) -> Result<&Seat, Failure> {
        thread.prepare().map_err(|_| &Cause::NoRoom("a signal stack for this thread"))?;
        if thread.lane.get().is_none() {
            thread.lane.set(Lane::acquire());
        }
        thread.lane.get().map(|lane| &self.seats[lane]).ok_or(&Cause::NoRoom("another thread"))
    }

    /// Counts a call from the program.
    #[inline(always)]
    pub fn count_call(&self) {
        if let Ok(seat) = self.seat(thread::current()) {
            seat.calls.store(seat.calls.load(Relaxed) + 1, Relaxed);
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
            });
        }
    }
}

impl Visit<'_> {
    #[inline(always)]
    pub fn window(&self) -> &Window {
        &self.compartment.sandbox.window
    }

    pub fn epoch(&self) -> u64 {
        self.presence.entered_in
    }

    /// Fails if the window was condemned during this visit, when nothing in it can be believed.
    #[inline(always)]
    pub fn check_current(&self) -> Result<(), Failure> {
        if self.presence.is_current() { Ok(()) } else { Err(&Cause::Rewound) }
    }

    #[cold]
    fn settle(&self, mut failure: Failure) -> Failure {
        if let Cause::NoRoom(_) = failure {
            failure = self.end_loans().err().unwrap_or(failure);
        }
        if failure.is_fault() {
            self.compartment.condemn(self.epoch());
            self.compartment.report_fault(failure, self.site, self.thread.stopped_at.take());
        }
        failure
    }

    /// Steps out of the window to run host code, which may call in again or never return.
    pub fn step_out<T>(&self, host_code: impl FnOnce() -> T) -> Result<T, Failure> {
        let (thread, epoch) = (self.thread, self.epoch());
        let outer = self.seat.context(epoch);
        let give_back = || {
            if let Some(outer) = outer.filter(|_| self.seat.context(epoch).is_some()) {
                self.seat.set_context(epoch, outer);
            }
        };
        self.seat.set_context(epoch, self.context.get());
        thread.clear_presence();
        self.presence.release(AWAY);
        let result = unwind::watched(
            || {
                thread.set_in_runtime(false);
                let result = host_code();
                thread.set_in_runtime(true);
                result
            },
            &give_back,
        );
        give_back();
        let timed = self.presence.budget.left().is_none() || thread.timer.start().is_ok();
        let ready = timed && thread.prepare().is_ok();
        switch::write_slot(INTERRUPT, self.presence.budget.is_spent().into());
        // SAFETY: as in `visit`.
        unsafe { thread.set_presence(Some(self.presence)) };
        if !self.presence.claim() {
            return Err(&Cause::Rewound);
        }
        if ready {
            Ok(result)
        } else {
            Err(&Cause::Fault(Reason::Deadline, "its deadline can no longer be kept"))
        }
    }
}
