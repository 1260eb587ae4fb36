//! Leaving a window in the middle of a call, to run one of the host's functions.

use super::seat::Context;
use super::visit::Visit;
use crate::cpu::Cpu;
use crate::deadline::Meter;
use crate::fault::{Cause, Failure};
use crate::switch::{self, Exit, INTERRUPT};
use crate::thread::{self, presence::AWAY};
use crate::unwind;
use bulkhead_abi::event::Reason;
use bulkhead_abi::layout::RED_ZONE;

/// Serves a callback, given its number and its arguments.
pub trait Callbacks: FnMut(u32, [u64; 6]) -> Result<u64, Failure> {}

impl<F: FnMut(u32, [u64; 6]) -> Result<u64, Failure>> Callbacks for F {}

impl Visit<'_> {
    /// Runs a call from its first callback to its end. Calls that the host makes meanwhile use the
    /// same context, below this one's frames and loans.
    #[inline(always)]
    pub(super) fn serve_callbacks(
        &self,
        cpu: &mut Cpu,
        mut callbacks: impl Callbacks,
    ) -> Result<(), Failure> {
        let (epoch, seats) = (self.epoch(), self.seat.last_context());
        let stack_pointer = self.context.get().stack_pointer;
        let give_back = || {
            if self.seat.has_context(epoch) {
                self.seat.set_context(epoch, seats);
            }
        };
        let mut meter = Meter::new(&self.presence.budget);
        let serve = || loop {
            self.check_current()?;
            let top = cpu.registers.stack_pointer();
            let return_address: u64 = self.window().read(top.into())?;
            self.set_stack_pointer(top.wrapping_sub(RED_ZONE));
            meter.stop();
            cpu.registers.rax = callbacks(cpu.registers.rax as u32, cpu.registers.arguments())?;
            meter.start();
            cpu.registers.rsp = cpu.registers.rsp.wrapping_add(8);
            if self.run(cpu, return_address as u32, None)? == Exit::Return {
                return Ok(());
            }
        };
        let result = unwind::watched(serve, &give_back);
        give_back();
        self.set_stack_pointer(stack_pointer);
        result
    }

    #[inline(always)]
    fn set_stack_pointer(&self, stack_pointer: u32) {
        self.context.set(Context { stack_pointer, ..self.context.get() });
    }

    /// For a [`Callbacks`]: runs host code, which may call in again or never return.
    #[inline(always)]
    pub fn step_out<T>(&self, host_code: impl FnOnce() -> T) -> Result<T, Failure> {
        let (thread, budget) = (thread::current(), &self.presence.budget);
        self.seat.set_context(self.epoch(), self.context.get());
        thread.clear_presence();
        self.presence.release(AWAY);
        thread.set_in_runtime(false);
        let result = host_code();
        thread.set_in_runtime(true);
        let timed = budget.left().is_none() || thread.timer.start().is_ok();
        let ready = timed && thread.prepare().is_ok();
        switch::write_slot(INTERRUPT, budget.is_spent().into());
        // SAFETY: as in `visit`.
        unsafe { thread.set_presence(Some(&self.presence)) };
        match (self.presence.claim(), ready) {
            (true, true) => Ok(result),
            (true, false) => {
                Err(&Cause::Fault(Reason::Deadline, "its deadline can no longer be kept"))
            }
            (false, _) => Err(&Cause::Rewound),
        }
    }
}
