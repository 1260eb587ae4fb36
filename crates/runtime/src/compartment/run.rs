//! Running library code during a visit, and serving what it asks for on the way.

use super::boot::Setup;
use super::seat::Context;
use super::visit::Visit;
use crate::backtrace::Frame;
use crate::broker::{self, Answer, DENIED, Request};
use crate::cpu::{Cpu, Position, Positions};
use crate::fault::{Cause, DEADLINE, Failure, Trap, WILD_BRANCH};
use crate::switch::{self, Exit};
use crate::window::code::RETURN_DOOR;
use bulkhead_abi::event::Reason;
use bulkhead_abi::layout::RED_ZONE;
use std::sync::atomic::Ordering::Relaxed;

/// Serves a callback, given its number and its arguments.
pub type Callbacks<'a> = dyn FnMut(u32, [u64; 6]) -> Result<u64, Failure> + 'a;

pub const NO_CALLBACKS: Failure = &Cause::Lie("it called a callback that this call did not lend");

impl Visit<'_> {
    /// Calls a function of at most six integers, such as one of the resident's services.
    pub fn call_service(&self, address: u32, arguments: &[u64]) -> Result<u32, Failure> {
        self.call_with(address, arguments, None)
    }

    pub(super) fn call_with(
        &self,
        address: u32,
        arguments: &[u64],
        setup: Option<&mut Setup>,
    ) -> Result<u32, Failure> {
        let (mut cpu, mut positions) = (Cpu::new(0, 0), Positions::default());
        self.prepare_call(
            &mut cpu,
            0,
            arguments.iter().map(|bits| (positions.next(false), *bits)),
        )?;
        match self.run(&mut cpu, address, setup)? {
            Exit::Return => Ok(cpu.registers.rax as u32),
            _ => Err(NO_CALLBACKS),
        }
    }

    #[inline(always)]
    pub fn prepare_call(
        &self,
        cpu: &mut Cpu,
        stack_words: u8,
        arguments: impl Iterator<Item = (Position, u64)>,
    ) -> Result<(), Failure> {
        let context = self.context.get();
        let above = context.stack_pointer.wrapping_sub(8 * u32::from(stack_words)) & !15;
        for (position, bits) in arguments {
            match position.on_stack() {
                None => cpu.set_argument(position, bits),
                Some(index) => self.window().write(u64::from(above) + 8 * index as u64, bits)?,
            }
        }
        cpu.registers.rsp = above.wrapping_sub(8).into();
        cpu.thread = context.thread;
        Ok(self.window().write(cpu.registers.rsp, u64::from(RETURN_DOOR))?)
    }

    /// Runs a prepared call to its end.
    #[inline(always)]
    pub fn call(
        &self,
        cpu: &mut Cpu,
        mut address: u32,
        callbacks: &mut Callbacks,
    ) -> Result<(), Failure> {
        while self.run(cpu, address, None)? == Exit::Callback {
            address = self.call_back(cpu, callbacks)?;
        }
        Ok(())
    }

    /// Runs from `address`, serving system calls, until a return or a callback. During set-up it
    /// also stops, with [`Exit::Syscall`], when the thread parks.
    #[inline(always)]
    pub(super) fn run(
        &self,
        cpu: &mut Cpu,
        mut address: u32,
        mut setup: Option<&mut Setup>,
    ) -> Result<Exit, Failure> {
        let sandbox = &self.compartment.sandbox;
        loop {
            let target = sandbox
                .code
                .target(address)
                .ok_or_else(|| self.fault_at(cpu.frame(0), WILD_BRANCH))?;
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
        if trap.signal == 0 && !self.presence.is_current() {
            return &Cause::Rewound;
        }
        let (failure, frame) = trap.diagnose(&self.compartment.sandbox);
        self.fault_at(frame, failure)
    }

    #[cold]
    fn fault_at(&self, frame: Frame, failure: Failure) -> Failure {
        self.thread.stopped_at.set(frame);
        failure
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
        let fault = |failure| {
            Err(self.fault_at(cpu.frame((cpu.registers.rcx as u32).saturating_sub(2)), failure))
        };
        let outcome = match answer {
            Answer::Reply(outcome) => outcome,
            Answer::Exit(_) => {
                return fault(&Cause::Fault(Reason::Exit, "it tried to end the process"));
            }
            Answer::Raise(_) => return fault(&Cause::Fault(Reason::Abort, "it aborted")),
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
            return fault(DEADLINE);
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
}
