//! One thread of the program: it runs translated code, and serves what that asks for.

use super::Process;
use super::signal::{Mailbox, Signals, State};
use crate::broker::restart::RESTART;
use crate::broker::{Answer, Refusal, Request, Served, deny};
use crate::cpu::Cpu;
use crate::deadline::Budget;
use crate::switch::{self, Exit};
use crate::thread::presence::Presence;
use crate::{sys, thread};
use std::sync::atomic::{AtomicU8, AtomicU64};

/// The length of `syscall`.
const CALL_LEN: u32 = 2;

pub struct Task {
    pub process: &'static Process,
    pub cpu: Cpu,
    /// The address at which it goes on.
    pub pc: u32,
    pub signals: Signals,
    /// The word to clear and wake when it ends.
    pub exit_word: u64,
    pub robust_list: u64,
}

/// What a system call has left to do.
pub enum Next {
    Reply(Served),
    /// The registers are set already.
    Resume,
    End,
}

impl Task {
    pub fn new(process: &'static Process, state: State, thread: u32, mask: u64) -> Box<Self> {
        let (cpu, signals) = (Cpu::new(0, thread), Signals::new(mask));
        let mut task =
            Box::new(Self { process, cpu, pc: 0, signals, exit_word: 0, robust_list: 0 });
        task.load(&state);
        task
    }

    /// Runs until the thread ends. It calls `ready` once it can no longer fail.
    pub fn run(mut self: Box<Self>, ready: impl FnOnce()) -> sys::Result<()> {
        let (thread, sandbox) = (thread::current(), &self.process.sandbox);
        thread.prepare()?;
        // Nothing rewinds a whole program, and it has no deadline.
        let presence = Presence {
            state: &AtomicU8::new(0),
            epoch: &AtomicU64::new(0),
            entered_in: 0,
            budget: Budget::new(None),
            holds_lock: false.into(),
            caller: None,
        };
        // SAFETY: it is cleared below, and a panic ends the process.
        unsafe { thread.set_presence(Some(&presence)) };
        ready();
        Mailbox::with(sandbox, |mailbox| {
            self.apply_mask();
            while self.step(mailbox, &presence) {}
        });
        thread.clear_presence();
        self.release_waiters();
        Ok(())
    }

    /// Says whether the thread goes on.
    fn step(&mut self, mailbox: &Mailbox, presence: &Presence) -> bool {
        self.take_signals(mailbox);
        let sandbox = &self.process.sandbox;
        let target = match mailbox.is_resuming() {
            true => sandbox.code.dead_end(),
            false => sandbox.code.target(self.pc),
        };
        let Some(target) = target else {
            self.wild_branch(mailbox);
            return true;
        };
        self.cpu.has_saved_state = true;
        // SAFETY: `run` prepared the thread and made it present.
        match unsafe { switch::enter(sandbox, &mut self.cpu, target) } {
            Exit::Syscall => return self.serve(mailbox, presence),
            Exit::Interrupted => self.interrupted(mailbox),
            // These doors are for libraries.
            Exit::Return | Exit::Callback => self.pc = 0,
        }
        true
    }

    fn serve(&mut self, mailbox: &Mailbox, presence: &Presence) -> bool {
        let process = self.process;
        let request = Request::new(&process.sandbox, presence, &self.cpu, process.id);
        match self.dispatch(&request, mailbox) {
            Next::Reply(Err(Refusal::Failed(RESTART))) => {
                self.pc = (self.cpu.registers.rcx as u32).wrapping_sub(CALL_LEN);
            }
            Next::Reply(served) => {
                self.pc = self.cpu.finish_syscall(served.map_err(|refusal| {
                    let errno = refusal.errno();
                    process.reports.refusal(request.number, refusal);
                    errno
                }));
            }
            Next::Resume => {}
            Next::End => return false,
        }
        true
    }

    fn dispatch(&mut self, request: &Request, mailbox: &Mailbox) -> Next {
        let process = self.process;
        if [libc::SYS_access, libc::SYS_openat].contains(&request.number) {
            process.hide_loader_variables();
        }
        let shared = (process.files.serve(request))
            .or_else(|| process.serve_memory(request))
            .or_else(|| process.serve_events(request))
            .or_else(|| process.serve_plain(request));
        let served = (shared.map(Next::Reply))
            .or_else(|| self.serve_threads(request))
            .or_else(|| self.serve_signals(request, mailbox));
        served.unwrap_or_else(|| {
            Next::Reply(match request.serve(&mut self.cpu) {
                Answer::Reply(outcome) => outcome.map_err(Into::into),
                _ => deny(super::calls::errno_for_denial(request.number)),
            })
        })
    }
}
