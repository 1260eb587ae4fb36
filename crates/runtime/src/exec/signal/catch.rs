//! The host's handler for a whole program's signals. It allocates nothing, and takes a lock only
//! when it has interrupted translated code, which holds none.

use super::KEPT;
use super::state::{General, VECTORS_LEN, Vectors};
use crate::broker::restart;
use crate::sandbox::Sandbox;
use crate::signal::claim;
use crate::signal::mask::{self, bit};
use crate::signal::notice::Info;
use crate::switch::{self, INTERRUPT};
use crate::{sys, thread};
use bulkhead_abi::slot;
use libc::{REG_EFL, REG_RIP, ucontext_t};
use std::arch::naked_asm;
use std::cell::Cell;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

/// The slots that translated code sets, and that may be live in the middle of a sequence.
const LIVE_SLOTS: [u32; 2] = [slot::POINTER, slot::TARGET];
/// Where a kernel's frame says how long its vector state is.
const STATE_LEN_OFFSET: usize = 480;

const TRAP_FLAG: i64 = 1 << 8;
/// Enough for any call, return or plain copy of a function. A string instruction takes a step for
/// each element.
const MAX_STEPS: u8 = 64;

/// A thread at any instruction of translated code. Only the kernel's frames make one.
#[derive(Clone, Copy)]
pub struct Stop {
    pub general: General,
    slots: [u64; 2],
}

/// What a thread shares with its handler.
pub struct Mailbox {
    sandbox: &'static Sandbox,
    dead_end: u64,
    /// Not zero while the thread is being stepped to the end of a sequence.
    steps: Cell<u8>,
    is_full: Cell<bool>,
    /// While one is here, all signals are blocked but the faults.
    caught: Cell<Info>,
    /// Fault signals that someone sent, and that cannot be delivered yet. The kernel cannot hold them.
    pub held: Cell<u64>,
    /// Where the thread is to go on, if not at a table entry.
    pub stop: Cell<Option<Stop>>,
    /// Set with `stop`, when the handler sets that.
    pub vectors: Cell<Option<Vectors>>,
}

thread_local! {
    static MAILBOX: Cell<*const Mailbox> = const { Cell::new(std::ptr::null()) };
}

impl Mailbox {
    pub fn with(sandbox: &'static Sandbox, work: impl FnOnce(&Self)) {
        let mailbox = Self {
            dead_end: sandbox.code.dead_end().map_or(0, |target| target.address()),
            sandbox,
            steps: Cell::new(0),
            is_full: Cell::new(false),
            caught: Cell::default(),
            held: Cell::new(0),
            stop: Cell::new(None),
            vectors: Cell::new(None),
        };
        MAILBOX.set(&mailbox);
        compiler_fence(SeqCst);
        work(&mailbox);
        MAILBOX.set(std::ptr::null());
        compiler_fence(SeqCst);
    }

    pub fn is_resuming(&self) -> bool {
        self.stop.get().is_some()
    }

    pub fn take(&self) -> Option<Info> {
        if switch::read_slot(INTERRUPT) == 0 {
            return None;
        }
        let info = self.caught.get();
        switch::write_slot(INTERRUPT, 0);
        compiler_fence(SeqCst);
        self.is_full.set(false);
        Some(info)
    }

    fn put(&self, info: &Info, context: &mut ucontext_t) {
        if self.is_full.replace(true) {
            self.held.set(self.held.get() | bit(info.signal));
            return;
        }
        self.caught.set(*info);
        *mask::first_word(&mut context.uc_sigmask) = !KEPT;
        switch::write_slot(INTERRUPT, 1);
    }

    /// The thread has entered at the dead end, so that the kernel can put it at any instruction.
    fn resume(&self, context: &mut ucontext_t) -> bool {
        let Some(stop) = self.stop.take() else { return false };
        for (register, value) in context.uc_mcontext.gregs.iter_mut().zip(stop.general) {
            *register = value as i64;
        }
        LIVE_SLOTS
            .into_iter()
            .zip(stop.slots)
            .for_each(|(at, value)| switch::write_slot(at, value));
        true
    }

    /// Between two of the program's own instructions, the state is one that its unwinder knows. So
    /// a thread that is elsewhere takes a step at a time. Says whether it is to take another.
    fn step(&self, context: &mut ucontext_t) -> bool {
        let (code, pc) = (&self.sandbox.code, context.uc_mcontext.gregs[REG_RIP as usize] as u64);
        let start = code.stock_address(pc as u32).and_then(|address| code.target(address));
        let goes_on =
            start.is_some_and(|start| start.address() != pc) && self.steps.get() < MAX_STEPS;
        if goes_on {
            self.steps.set(self.steps.get() + 1);
            context.uc_mcontext.gregs[REG_EFL as usize] |= TRAP_FLAG;
        }
        goes_on
    }

    /// Takes a signal that came while the thread was being stepped, for one that was caught earlier.
    fn after_step(&self, info: &Info, context: &mut ucontext_t, is_inside: bool) {
        context.uc_mcontext.gregs[REG_EFL as usize] &= !TRAP_FLAG;
        let is_step = (info.signal, info.code) == (libc::SIGTRAP, libc::TRAP_TRACE);
        if is_step && is_inside && self.step(context) {
            return;
        }
        self.steps.set(0);
        // A fault comes again when the thread goes on.
        if !is_step && !info.is_from_instruction() {
            self.put(info, context);
        }
        if is_inside {
            self.record(context);
            claim::leave(context);
        }
    }

    fn record(&self, context: &ucontext_t) {
        let general = std::array::from_fn(|index| context.uc_mcontext.gregs[index] as u64);
        self.stop.set(Some(Stop { general, slots: LIVE_SLOTS.map(switch::read_slot) }));
        let (mut bytes, from) = ([0; VECTORS_LEN], context.uc_mcontext.fpregs.cast::<u8>());
        // SAFETY: with XSAVE, the kernel's frame has the state and its length.
        unsafe {
            let len = from.add(STATE_LEN_OFFSET).cast::<u32>().read() as usize;
            from.copy_to_nonoverlapping(bytes.as_mut_ptr(), len.min(VECTORS_LEN));
        }
        self.vectors.set(Some(Vectors::checked(bytes)));
    }
}

/// Runs on the thread's private stack, with every signal blocked.
pub unsafe extern "C" fn on_signal(signal: i32, info: *const Info, context: *mut ucontext_t) {
    // SAFETY: the kernel wrote both. Only the fields that its context shares with glibc's are used.
    let (info, context) = unsafe { (&info.read(), &mut *context) };
    // SAFETY: `Mailbox::with` clears the pointer before the mailbox goes away.
    let mailbox = unsafe { MAILBOX.get().as_ref() };
    let (thread, pc) = (thread::current(), context.uc_mcontext.gregs[REG_RIP as usize] as u64);
    let is_inside = claim::is_in_switch(thread) && switch::is_translated(pc);
    if let Some(mailbox) = mailbox.filter(|mailbox| mailbox.steps.get() != 0) {
        return mailbox.after_step(info, context, is_inside);
    }
    if info.is_from_instruction() && !is_inside {
        // It is in a copy, or it is the host's own crash, which comes again on return.
        if !claim::claim(thread, info, context) {
            super::kernel(signal, Some(&super::Action::default()));
            super::raise(signal);
        }
        return;
    }
    let Some(mailbox) = mailbox else { return pass_on(signal, context) };
    if !is_inside {
        mailbox.put(info, context);
        context.uc_mcontext.gregs[REG_RIP as usize] = restart::divert(pc) as i64;
        // The switch may have checked `INTERRUPT` already, and be about to jump.
        switch::write_slot(slot::TARGET, mailbox.dead_end);
        return;
    }
    if pc != mailbox.dead_end {
        mailbox.put(info, context);
        if !info.is_from_instruction() && mailbox.step(context) {
            return;
        }
        mailbox.record(context);
    } else if !info.is_from_instruction() {
        mailbox.put(info, context);
    } else if !mailbox.is_full.get() && mailbox.resume(context) {
        return;
    }
    claim::leave(context);
}

/// This thread runs none of the program, or none yet.
fn pass_on(signal: i32, context: &mut ucontext_t) {
    *mask::first_word(&mut context.uc_sigmask) = !0;
    // SAFETY: it takes no pointer.
    let _ = unsafe { sys::call(libc::SYS_kill, &[sys::process_id() as u64, signal as u64]) };
}

/// Debuggers know a signal frame by these two instructions.
#[unsafe(naked)]
pub unsafe extern "C" fn restorer() {
    naked_asm!("mov rax, {}", "syscall", const libc::SYS_rt_sigreturn)
}
