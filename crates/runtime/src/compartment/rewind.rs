//! Discarding a compartment's state after a fault.

use super::Compartment;
use crate::backtrace::Frame;
use crate::fault::{Cause, Site};
use crate::signal::notice;
use crate::sys::{self, Errno, lock};
use crate::thread::lane::Lane;
use crate::thread::presence::{self, AWAY, RUNNING};
use bulkhead_abi::event::{Action, Event, Reason};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

impl Compartment {
    /// Marks the window as unsound, unless it has been since `epoch` already.
    pub(super) fn condemn(&self, epoch: u64) {
        let _ = self.epoch.compare_exchange(epoch, epoch + 1, SeqCst, SeqCst);
    }

    pub fn report_fault(&self, cause: &Cause, site: &Site, frame: Frame) {
        self.faults.fetch_add(1, Relaxed);
        (self.report)(&Event::Fault(cause.describe(&self.sandbox, site, frame)));
    }

    /// Returns a condemned window to its snapshot. The caller must not be present in it.
    #[cold]
    pub(super) fn rewind(&self) {
        let _rewinding = lock(&self.rewinding);
        let epoch = self.epoch.load(SeqCst);
        let Some(loaded) = self.loaded.get().filter(|_| epoch % 2 == 1) else { return };
        presence::flush_claims();
        Lane::all().for_each(|lane| self.wait_for(lane));
        let restored = loaded.snapshot.restore(&self.sandbox.window, &mut self.sandbox.memory());
        assert!(restored.is_ok(), "the kernel refused to restore a compartment's memory");
        self.spare_is_taken.store(false, Relaxed);
        self.change_pid();
        self.epoch.store(epoch + 1, SeqCst);
    }

    /// Threads in callbacks and signal handlers are not waited for. They fail when they come back.
    fn wait_for(&self, lane: Lane) {
        let state = &self.seats[lane].state;
        while state.load(SeqCst) == RUNNING {
            // Its owner is gone if this is a child made without `fork`'s handlers.
            let owner = lane.owner();
            if owner != 0 && notice::send(owner) == Err(Errno(libc::ESRCH)) && lane.owner() == owner
            {
                return;
            }
            sys::sleep(Duration::from_micros(50));
        }
    }

    /// In a forked child, where only the lanes of thread `survivor` still have an owner.
    pub(crate) fn after_fork(&self, survivor: i32) {
        for lane in Lane::all() {
            let seat = &self.seats[lane];
            seat.calls.store(0, Relaxed);
            // The lost thread may have held a lock, or been halfway through a change.
            if lane.owner() != survivor && seat.state.swap(AWAY, SeqCst) != AWAY {
                self.epoch.fetch_or(1, SeqCst);
            }
        }
        self.faults.store(0, Relaxed);
        self.change_pid();
    }
}

/// The call that a signal handler may abandon.
pub struct Caller<'a> {
    pub compartment: &'a Compartment,
    pub site: &'a Site<'a>,
}

impl Caller<'_> {
    /// It runs in a signal handler, so the rewind is left to the next thread that comes or goes.
    pub fn abandon(&self, epoch: u64) {
        let cause = Cause::Fault(Reason::Abandoned, "a signal handler jumped out of it");
        self.compartment.condemn(epoch);
        // They may be waiting for a lock that this call held.
        presence::flush_claims();
        for lane in
            Lane::all().filter(|lane| self.compartment.seats[*lane].state.load(SeqCst) == RUNNING)
        {
            let _ = notice::send(lane.owner());
        }
        self.compartment.report_fault(
            &cause,
            &Site { on_fault: Action::Failed, ..*self.site },
            Frame::default(),
        );
    }
}
