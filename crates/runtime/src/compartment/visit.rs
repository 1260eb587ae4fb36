//! One stay of a host thread in a compartment, in which it may call several functions.

use super::Compartment;
use super::boot::Setup;
use super::loan::MAX_LARGE_LOANS;
use super::rewind::Caller;
use super::seat::{Context, Seat};
use crate::broker::{self, Answer, DENIED, Request};
use crate::cpu::Cpu;
use crate::deadline::Budget;
use crate::fault::{Failure, Fault, Site, Trap};
use crate::switch::{self, Exit, INTERRUPT};
use crate::thread::lane::Lane;
use crate::thread::presence::{AWAY, Presence};
use crate::thread::{self, Thread};
use crate::unwind;
use crate::window::Window;
use crate::window::code::RETURN_DOOR;
use arrayvec::ArrayVec;
use bulkhead_abi::contract::MAX_PARAMS;
use bulkhead_abi::event::{Event, Reason};
use bulkhead_abi::layout::RED_ZONE;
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

/// A call's arguments, sorted as the ABI passes them.
#[derive(Default)]
pub struct Arguments {
    integers: ArrayVec<u64, 6>,
    floats: ArrayVec<u64, 8>,
    stack: ArrayVec<u64, MAX_PARAMS>,
}

impl Arguments {
    #[inline]
    pub fn push(&mut self, bits: u64, is_float: bool) {
        let full = if is_float {
            self.floats.try_push(bits).is_err()
        } else {
            self.integers.try_push(bits).is_err()
        };
        if full {
            self.stack.push(bits);
        }
    }

    pub fn of(integers: &[u64]) -> Self {
        Self { integers: integers.iter().copied().collect(), ..Self::default() }
    }
}

/// `rax` and `xmm0`.
pub struct Reply {
    pub integer: u64,
    pub float: u64,
}

/// Serves a callback, given its number and its arguments.
pub type Callbacks<'a> = dyn FnMut(u32, [u64; 6]) -> Result<u64, Failure> + 'a;

pub const NO_CALLBACKS: Failure =
    Failure::invalid_reply("it called a callback that this call did not lend");

impl Compartment {
    /// Runs `work` with a seat in the window. A fault in it is reported, and the window rewound.
    /// The thread must be in the runtime.
    #[inline]
    pub fn visit<T>(
        &self,
        site: &Site,
        work: impl FnOnce(&Visit) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let thread = thread::current();
        let seat = self.seat(thread)?;
        if self.limits.deadline.is_some() {
            thread.timer.start().map_err(|_| Failure::NoRoom("a timer for its deadline"))?;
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
        let mut result = ready.and_then(|()| work(&visit));
        if let Err(failure) = &mut result {
            visit.settle(failure);
        }
        thread.clear_presence();
        presence.release(AWAY);
        if matches!(result, Err(Failure::Fault(_) | Failure::Rewound)) {
            self.rewind();
        }
        result
    }

    #[inline]
    fn seat(&self, thread: &Thread) -> Result<&Seat, Failure> {
        thread.prepare().map_err(|_| Failure::NoRoom("a signal stack for this thread"))?;
        if thread.lane.get().is_none() {
            thread.lane.set(Lane::acquire());
        }
        thread.lane.get().map(|lane| &self.seats[lane]).ok_or(Failure::NoRoom("another thread"))
    }

    /// Counts a call from the program.
    #[inline]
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
    #[inline]
    pub fn window(&self) -> &Window {
        &self.compartment.sandbox.window
    }

    pub fn epoch(&self) -> u64 {
        self.presence.entered_in
    }

    /// Fails if the window was condemned during this visit, when nothing in it can be believed.
    #[inline]
    pub fn check_current(&self) -> Result<(), Failure> {
        if self.presence.is_current() { Ok(()) } else { Err(Failure::Rewound) }
    }

    #[cold]
    fn settle(&self, failure: &mut Failure) {
        if let Failure::NoRoom(_) = failure {
            *failure = self.end_loans().err().unwrap_or(*failure);
        }
        if let Failure::Fault(fault) = failure {
            self.compartment.condemn(self.epoch());
            self.compartment.report_fault(fault, self.site);
        }
    }

    /// Calls one of the resident's services.
    pub fn call_service(&self, address: u32, arguments: &[u64]) -> Result<u32, Failure> {
        let reply = self.call(address, &Arguments::of(arguments), &mut |_, _| Err(NO_CALLBACKS))?;
        Ok(reply.integer as u32)
    }

    #[inline]
    pub fn call(
        &self,
        address: u32,
        arguments: &Arguments,
        callbacks: &mut Callbacks,
    ) -> Result<Reply, Failure> {
        let mut cpu = Cpu::new(0, 0);
        self.prepare_call(&mut cpu, self.context.get(), arguments)?;
        let mut next = address;
        while self.run(&mut cpu, next, None)? == Exit::Callback {
            next = self.call_back(&mut cpu, callbacks)?;
        }
        Ok(Reply { integer: cpu.registers.rax, float: cpu.floats[0] })
    }

    #[inline]
    pub(super) fn prepare_call(
        &self,
        cpu: &mut Cpu,
        context: Context,
        arguments: &Arguments,
    ) -> Result<(), Failure> {
        let stack_len = 8 * arguments.stack.len() as u64;
        let above = u64::from(context.stack_pointer).wrapping_sub(stack_len) & !15;
        if stack_len > 0 {
            self.window().copy_in(above, arguments.stack.as_ptr() as u64, stack_len)?;
        }
        cpu.registers.rsp = above.wrapping_sub(8);
        self.window().write(cpu.registers.rsp, u64::from(RETURN_DOOR))?;
        cpu.registers.set_arguments(std::array::from_fn(|index| {
            arguments.integers.get(index).copied().unwrap_or(0)
        }));
        cpu.floats.iter_mut().zip(&arguments.floats).for_each(|(register, bits)| *register = *bits);
        cpu.thread = context.thread;
        Ok(())
    }

    /// Runs from `address`, serving system calls, until a return or a callback. During set-up it
    /// also stops, with [`Exit::Syscall`], when the thread parks.
    #[inline]
    pub(super) fn run(
        &self,
        cpu: &mut Cpu,
        mut address: u32,
        mut setup: Option<&mut Setup>,
    ) -> Result<Exit, Failure> {
        let sandbox = &self.compartment.sandbox;
        loop {
            let target = sandbox.code.target(address).ok_or_else(|| Fault::wild_branch(cpu))?;
            // SAFETY: `visit` prepared the thread and made it present.
            match self.presence.with_signals(|| unsafe { switch::enter(sandbox, cpu, target) }) {
                Exit::Interrupted => return Err(self.interruption()),
                Exit::Syscall
                    if setup.is_some()
                        && cpu.registers.rax as i64 == bulkhead_abi::resident::PARK =>
                {
                    return Ok(Exit::Syscall);
                }
                Exit::Syscall => address = self.serve(cpu, setup.as_deref_mut())?,
                exit => return Ok(exit),
            }
        }
    }

    #[cold]
    fn interruption(&self) -> Failure {
        let trap = self.thread.trap.replace(Trap::NONE);
        match trap.signal {
            0 if !self.presence.is_current() => Failure::Rewound,
            _ => trap.to_fault(&self.compartment.sandbox).into(),
        }
    }

    /// Returns the address at which to go on.
    #[inline(never)]
    fn serve(&self, cpu: &mut Cpu, setup: Option<&mut Setup>) -> Result<u32, Failure> {
        // A signal handler may have kept this thread away for the whole of a rewind.
        self.check_current()?;
        let compartment = self.compartment;
        let request =
            Request::new(&compartment.sandbox, self.presence, cpu, compartment.pid.load(Relaxed));
        let answer = setup.and_then(|setup| setup.serve(&request, cpu)).map(Answer::Reply);
        let answer = answer.unwrap_or_else(|| request.serve(cpu));
        let fault = |reason, detail| Err(Fault::at_syscall(cpu, reason, detail).into());
        let outcome = match answer {
            Answer::Reply(outcome) => outcome,
            Answer::Exit(_) => return fault(Reason::Exit, "it tried to end the process"),
            Answer::Raise(_) => return fault(Reason::Abort, "it aborted"),
            Answer::Denied => {
                let mut room = [0; 256];
                let path = request.path(&mut room).and_then(|path| path.utf8_chunks().next());
                compartment.report_denial(
                    self.site,
                    broker::name(request.number),
                    path.map(|path| path.valid()),
                );
                Err(DENIED)
            }
        };
        self.check_current()?;
        if self.presence.budget.is_spent() {
            return fault(Reason::Deadline, "it missed its deadline");
        }
        Ok(cpu.finish_syscall(outcome))
    }

    /// Serves a callback and returns from it. Calls that the host makes meanwhile use the same
    /// context, below this one's frames.
    #[inline(never)]
    fn call_back(&self, cpu: &mut Cpu, callbacks: &mut Callbacks) -> Result<u32, Failure> {
        self.check_current()?;
        let registers = cpu.registers;
        let return_address: u64 = self.window().read(registers.stack_pointer().into())?;
        let outer = self.context.get().stack_pointer;
        let stack_pointer = registers.stack_pointer().wrapping_sub(RED_ZONE);
        self.context.set(Context { stack_pointer, ..self.context.get() });
        cpu.registers.rax = callbacks(registers.rax as u32, registers.arguments())?;
        self.context.set(Context { stack_pointer: outer, ..self.context.get() });
        cpu.registers.rsp = registers.rsp.wrapping_add(8);
        Ok(return_address as u32)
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
            return Err(Failure::Rewound);
        }
        if ready {
            Ok(result)
        } else {
            Err(Fault::new(Reason::Deadline, "its deadline can no longer be kept").into())
        }
    }
}
