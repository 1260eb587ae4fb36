//! Running library code during a visit, and serving what it asks for on the way.

use super::boot::Setup;
use super::callback::Callbacks;
use super::seat::Context;
use super::visit::Visit;
use crate::backtrace::Frame;
use crate::broker::{self, Answer, DENIED, Request};
use crate::cpu::{Cpu, Position, Positions};
use crate::fault::{Cause, DEADLINE, Failure, Trap, WILD_BRANCH};
use crate::switch::{self, Exit};
use crate::thread;
use crate::window::code::Target;
use bulkhead_abi::event::Reason;
use bulkhead_abi::layout::RETURN_DOOR;
use bulkhead_abi::resident::PARK;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

pub const NO_CALLBACKS: Failure = &Cause::Lie("it called a callback that this call did not lend");

/// What a function is given.
pub enum Arguments<'a> {
    /// Integers only, and an integer result.
    InRegisters([u64; 6]),
    Anywhere {
        values: &'a [(Position, u64)],
        stack_words: u8,
        returns_float: bool,
    },
}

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
        let values = arguments.iter().map(|bits| (positions.next(false), *bits));
        self.prepare_call(&mut cpu, 0, values)?;
        match self.run(&mut cpu, address, setup)? {
            Exit::Return => Ok(cpu.registers.rax as u32),
            _ => Err(NO_CALLBACKS),
        }
    }

    /// Runs a function to its end, and returns the bits of its result.
    ///
    /// # Safety
    /// `target` must come from this compartment's code space.
    #[inline(always)]
    pub unsafe fn call(
        &self,
        target: Option<Target>,
        arguments: Arguments,
        callbacks: impl Callbacks,
    ) -> Result<u64, Failure> {
        let target = target.ok_or(WILD_BRANCH)?;
        let sandbox = &self.compartment.sandbox;
        let mut cpu = MaybeUninit::uninit();
        match arguments {
            Arguments::InRegisters(arguments) => {
                let Context { thread, stack_pointer, .. } = self.context.get();
                let stack_pointer = self.push_return_address(stack_pointer & !15)?;
                let call = switch::Call { arguments, stack_pointer, thread };
                // SAFETY: `visit` prepared the thread and made it present.
                let left = self.presence.with_signals(
                    #[inline(always)]
                    || unsafe { switch::call(sandbox, call, target, &mut cpu) },
                );
                left.or_else(|(exit, cpu)| {
                    self.finish_call(cpu, exit, callbacks).map(|()| cpu.registers.rax)
                })
            }
            Arguments::Anywhere { values, stack_words, returns_float } => {
                let cpu = cpu.write(Cpu::new(0, 0));
                self.prepare_call(cpu, stack_words, values.iter().copied())?;
                let exit = self.enter(cpu, target);
                self.finish_call(cpu, exit, callbacks)?;
                Ok(if returns_float { cpu.floats[0] } else { cpu.registers.rax })
            }
        }
    }

    #[inline(never)]
    fn prepare_call(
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
        cpu.registers.rsp = self.push_return_address(above)?.into();
        cpu.thread = context.thread;
        Ok(())
    }

    #[inline(always)]
    fn push_return_address(&self, above: u32) -> Result<u32, Failure> {
        let stack_pointer = above.wrapping_sub(8);
        self.window().write(stack_pointer.into(), u64::from(RETURN_DOOR))?;
        Ok(stack_pointer)
    }

    #[inline(never)]
    fn finish_call(
        &self,
        cpu: &mut Cpu,
        exit: Exit,
        callbacks: impl Callbacks,
    ) -> Result<(), Failure> {
        match self.go_on(cpu, exit, None)? {
            Exit::Callback => self.serve_callbacks(cpu, callbacks),
            _ => Ok(()),
        }
    }

    /// Runs from `address`, serving system calls, until a return or a callback. During set-up it
    /// also stops, with [`Exit::Syscall`], when the thread parks.
    #[inline(always)]
    pub(super) fn run(
        &self,
        cpu: &mut Cpu,
        address: u32,
        setup: Option<&mut Setup>,
    ) -> Result<Exit, Failure> {
        match self.enter_at(cpu, address)? {
            exit @ (Exit::Return | Exit::Callback) => Ok(exit),
            exit => self.go_on(cpu, exit, setup),
        }
    }

    #[inline(never)]
    fn go_on(
        &self,
        cpu: &mut Cpu,
        mut exit: Exit,
        mut setup: Option<&mut Setup>,
    ) -> Result<Exit, Failure> {
        while exit == Exit::Syscall && (setup.is_none() || cpu.registers.rax as i64 != PARK) {
            let address = self.serve(cpu, setup.as_deref_mut())?;
            exit = self.enter_at(cpu, address)?;
        }
        if exit == Exit::Interrupted { Err(self.interruption()) } else { Ok(exit) }
    }

    #[inline(always)]
    fn enter_at(&self, cpu: &mut Cpu, address: u32) -> Result<Exit, Failure> {
        let target = self.compartment.sandbox.code.target(address);
        let target = target.ok_or_else(|| self.fault_at(cpu.frame(0), WILD_BRANCH))?;
        Ok(self.enter(cpu, target))
    }

    #[inline(always)]
    fn enter(&self, cpu: &mut Cpu, target: Target) -> Exit {
        // SAFETY: `visit` prepared the thread and made it present.
        self.presence.with_signals(
            #[inline(always)]
            || unsafe { switch::enter(&self.compartment.sandbox, cpu, target) },
        )
    }

    #[cold]
    fn interruption(&self) -> Failure {
        let trap = thread::current().trap.replace(Trap::NONE);
        if trap.signal == 0 && !self.presence.is_current() {
            return &Cause::Rewound;
        }
        let sandbox = &self.compartment.sandbox;
        self.fault_at(trap.frame(sandbox), trap.diagnose(sandbox))
    }

    #[cold]
    fn fault_at(&self, frame: Frame, failure: Failure) -> Failure {
        thread::current().stopped_at.set(frame);
        failure
    }

    /// Returns the address at which to go on.
    #[inline(never)]
    fn serve(&self, cpu: &mut Cpu, setup: Option<&mut Setup>) -> Result<u32, Failure> {
        // A signal handler may have kept this thread away for the whole of a rewind.
        self.check_current()?;
        let compartment = self.compartment;
        let request =
            Request::new(&compartment.sandbox, &self.presence, cpu, compartment.pid.load(Relaxed));
        let answer = setup.and_then(|setup| setup.serve(&request, cpu)).map(Answer::Reply);
        let answer = answer.unwrap_or_else(|| request.serve(cpu));
        let fault = |failure| {
            Err(self.fault_at(cpu.frame((cpu.registers.rcx as u32).saturating_sub(2)), failure))
        };
        let outcome = match answer {
            Answer::Reply(outcome) => outcome,
            Answer::Exit => {
                return fault(&Cause::Fault(Reason::Exit, "it tried to end the process"));
            }
            Answer::Raise => return fault(&Cause::Fault(Reason::Abort, "it aborted")),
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
}
