//! Into the program's handlers, and back out of them.

use super::catch::{Mailbox, Stop};
use super::frame::{self, Frame};
use super::state::State;
use super::{Action, KEPT, SA_RESTORER, UNBLOCKABLE, die_of, raise, set_kernel_mask};
use crate::cpu::Registers;
use crate::exec::Trouble;
use crate::exec::task::Task;
use crate::fault::{Failure, Trap, WILD_BRANCH};
use crate::sandbox::Sandbox;
use crate::signal::mask::bit;
use crate::signal::notice::Info;
use crate::{sys, thread};
use bulkhead_abi::layout::{RED_ZONE, SPILL_AREA, WINDOW_SIZE};
use libc::REG_RIP;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A handler that jumps out leaves its record behind. Past this many, the oldest goes.
const MAX_RECORDS: usize = 256;
/// What translated code may be using below `rsp`, which may itself be in the middle of a step.
const IN_USE: u32 = RED_ZONE + 2 * SPILL_AREA;
const SS_AUTODISARM: u64 = 1 << 31;
const SEGV_MAPERR: i32 = 1;
const INT3: u8 = 0xcc;

static LAST_TOKEN: AtomicU64 = AtomicU64::new(0);

/// A thread that a handler interrupted in translated code, and what the handler was shown of it.
struct Record {
    token: u64,
    frame: u32,
    stop: Stop,
    shown: State,
}

pub struct Signals {
    /// The kernel's mask is the same, but for the faults.
    mask: u64,
    /// The alternate stack's start, flags and size.
    pub(super) stack: [u64; 3],
    records: Vec<Record>,
}

impl Signals {
    pub fn new(mask: u64) -> Self {
        Self { mask, stack: [0; 3], records: Vec::new() }
    }

    pub fn mask(&self) -> u64 {
        self.mask
    }

    pub(super) fn is_on_stack(&self, stack_pointer: u32) -> bool {
        let [start, _, size] = self.stack;
        u64::from(stack_pointer).wrapping_sub(start).wrapping_sub(1) < size
    }

    /// As `sigaltstack` reports it.
    pub(super) fn describe_stack(&self, stack_pointer: u32) -> [u64; 3] {
        let [start, flags, size] = self.stack;
        let state = match size {
            0 => libc::SS_DISABLE,
            _ if self.is_on_stack(stack_pointer) => libc::SS_ONSTACK,
            _ => 0,
        };
        [start, flags & SS_AUTODISARM | state as u64, size]
    }
}

impl Task {
    /// If a signal has been caught meanwhile, its delivery does this.
    pub(in crate::exec) fn apply_mask(&self) {
        let _ = set_kernel_mask(self.signals.mask);
    }

    pub(super) fn set_mask(&mut self, mask: u64) -> sys::Result<()> {
        set_kernel_mask(mask).map(|_| self.signals.mask = mask & !UNBLOCKABLE)
    }

    /// Delivers what has been caught, so that the thread goes on in the last handler.
    pub(in crate::exec) fn take_signals(&mut self, mailbox: &Mailbox) {
        loop {
            let due = mailbox.held.get() & !self.signals.mask;
            if let Some(info) = mailbox.take() {
                self.deliver(mailbox, info);
            } else if due != 0 {
                let signal = due.trailing_zeros() as i32 + 1;
                mailbox.held.set(mailbox.held.get() & !bit(signal));
                raise(signal);
            } else {
                return;
            }
        }
    }

    /// Takes up the state of a thread that a signal sent out of the window.
    pub(in crate::exec) fn interrupted(&mut self, mailbox: &Mailbox) {
        let trap = thread::current().trap.replace(Trap::NONE);
        if trap.signal != 0 {
            die_of(trap.signal);
        }
        if let Some((vectors, stop)) = mailbox.vectors.take().zip(mailbox.stop.get()) {
            let mut state = State::from_general(&stop.general, vectors);
            // After a jump to no instruction, the offset is the address that was jumped to.
            let place =
                stock_place(&self.process.sandbox, state.pc, state.registers.stack_pointer());
            if let Some((pc, stack_pointer)) = place {
                (state.pc, state.registers.rsp) = (pc, stack_pointer.into());
            }
            self.load(&state);
        }
    }

    pub(in crate::exec) fn wild_branch(&mut self, mailbox: &Mailbox) {
        self.force_fault(mailbox, self.pc.into(), WILD_BRANCH);
    }

    fn force_fault(&mut self, mailbox: &Mailbox, address: u64, failure: Failure) {
        let mut words = [0; 16];
        words[..3].copy_from_slice(&[libc::SIGSEGV as u64, SEGV_MAPERR as u64, address]);
        self.fault(mailbox, libc::SIGSEGV, words, failure);
    }

    fn deliver(&mut self, mailbox: &Mailbox, info: Info) {
        if info.is_from_instruction() {
            return self.deliver_fault(mailbox, info);
        }
        let (signal, action) = (info.signal, self.process.actions.replace(info.signal, None));
        if self.signals.mask & KEPT & bit(signal) != 0 {
            mailbox.held.set(mailbox.held.get() | bit(signal));
        } else if action.is_function() {
            if !self.enter_handler(mailbox, signal, frame::words(info), action) {
                self.force_fault(mailbox, 0, WILD_BRANCH);
            }
        } else if action.handler == libc::SIG_DFL as u64 {
            // Unless it is a fault signal, the action has changed since, and the kernel knows.
            if KEPT & bit(signal) != 0 { die_of(signal) } else { raise(signal) }
        }
        self.apply_mask();
    }

    fn deliver_fault(&mut self, mailbox: &Mailbox, info: Info) {
        let sandbox = &self.process.sandbox;
        let code_offset = mailbox.stop.get().map_or(0, |it| it.general[REG_RIP as usize] as u32);
        let frame = self.cpu.frame(self.pc);
        let failure = Trap {
            signal: info.signal,
            code_offset,
            stack_pointer: frame.stack_pointer,
            frame_pointer: frame.frame_pointer,
            address: info.address(),
        }
        .diagnose(sandbox);
        let (mut signal, mut words) = (info.signal, frame::words(info));
        let in_table = info.address().wrapping_sub(sandbox.code.table_base());
        words[2] = match signal {
            libc::SIGILL | libc::SIGFPE => self.pc.into(),
            _ if in_table < 4 * WINDOW_SIZE => in_table / 4,
            _ => info.address() % WINDOW_SIZE,
        };
        if signal == libc::SIGILL {
            match sandbox.window.read::<[u8; 2]>(self.pc.into()) {
                Ok([INT3, _]) => {
                    signal = libc::SIGTRAP;
                    words[..3].copy_from_slice(&[signal as u64, libc::SI_KERNEL as u64, 0]);
                    mailbox.stop.set(None);
                    self.pc = self.pc.wrapping_add(1);
                }
                // The program's own `ud2` or `ud1`.
                Ok([0x0f, 0x0b | 0xb9]) => {}
                _ => self.note_instruction(),
            }
        }
        self.fault(mailbox, signal, words, failure);
    }

    fn note_instruction(&self) {
        if let Some(module) = self.process.sandbox.code.module_at(self.pc) {
            self.process.reports.note(Trouble::Instruction(module.name, self.pc - module.bias));
        }
    }

    /// A fault that is blocked or ignored kills, as does one whose frame has no room.
    fn fault(&mut self, mailbox: &Mailbox, signal: i32, words: [u64; 16], failure: Failure) {
        let (process, frame) = (self.process, self.cpu.frame(self.pc));
        let action = process.actions.replace(signal, None);
        let is_handled = action.is_function() && self.signals.mask & bit(signal) == 0;
        if !is_handled || !self.enter_handler(mailbox, signal, words, action) {
            process.reports.fault(&process.sandbox, failure, frame);
            process.reports.explain();
            die_of(if is_handled { libc::SIGSEGV } else { signal });
        }
        self.apply_mask();
    }

    /// Says whether the frame could be written.
    fn enter_handler(
        &mut self,
        mailbox: &Mailbox,
        signal: i32,
        info: [u64; 16],
        action: Action,
    ) -> bool {
        let (shown, signals) = (self.state(), &mut self.signals);
        let stack_pointer = shown.registers.stack_pointer();
        let [start, stack_flags, size] = signals.stack;
        let was_on_stack = signals.is_on_stack(stack_pointer);
        let switches = action.has(libc::SA_ONSTACK) && size != 0 && !was_on_stack;
        let top = if switches {
            start.wrapping_add(size) as u32
        } else {
            stack_pointer.saturating_sub(IN_USE)
        };
        let overflows =
            (switches || was_on_stack) && !signals.is_on_stack(top.saturating_sub(frame::LEN));
        if overflows || action.flags & SA_RESTORER == 0 {
            return false;
        }
        let mut frame = Frame::default();
        (frame.return_address, frame.info, frame.mask) = (action.restorer, info, signals.mask);
        (frame.stack, frame.fault_address) = (signals.describe_stack(stack_pointer), info[2]);
        // At the start of an instruction, the frame alone says how to go on.
        let stop = mailbox.stop.take().filter(|it| !is_start(&self.process.sandbox, it, self.pc));
        frame.token = if stop.is_some() { LAST_TOKEN.fetch_add(1, Relaxed) + 1 } else { 0 };
        let Ok(at) = frame.push(&self.process.sandbox.window, top, &shown) else { return false };

        // A frame that this one has overwritten cannot be returned through.
        signals.records.retain(|record| record.frame.abs_diff(at) >= size_of::<Frame>() as u32);
        if let Some(stop) = stop {
            if signals.records.len() == MAX_RECORDS {
                signals.records.remove(0);
            }
            signals.records.push(Record { token: frame.token, frame: at, stop, shown });
        }
        let itself = if action.has(libc::SA_NODEFER) { 0 } else { bit(signal) };
        signals.mask |= action.mask | itself;
        if stack_flags & SS_AUTODISARM != 0 {
            signals.stack = [0; 3];
        }
        if action.has(libc::SA_RESETHAND) {
            self.process.actions.replace(signal, Some(Action { handler: 0, ..action }));
        }
        let rsp = u64::from(at);
        let (rdi, rsi, rdx) = (signal as u64, rsp + frame::INFO, rsp + frame::CONTEXT);
        let registers = Registers { rdi, rsi, rdx, rsp, rax: 0, ..shown.registers };
        self.load(&State::new(registers, action.handler as u32));
        true
    }

    /// `rt_sigreturn`.
    pub(super) fn leave_handler(&mut self, mailbox: &Mailbox) -> sys::Result<()> {
        let at = self.cpu.registers.stack_pointer().wrapping_sub(8);
        let Ok((frame, state)) = Frame::read(&self.process.sandbox.window, at) else {
            self.force_fault(mailbox, 0, WILD_BRANCH);
            return Ok(());
        };
        self.set_mask(frame.mask)?;
        // The kernel ignores a failure too.
        let _ = self.set_stack(frame.stack);
        self.load(&state);
        let records = &mut self.signals.records;
        match records.iter().position(|record| record.token == frame.token) {
            Some(index) => {
                let Record { stop, shown, .. } = records.remove(index);
                if shown.general() == frame.general && shown.vectors == state.vectors {
                    mailbox.stop.set(Some(stop));
                }
            }
            // Starting the instruction again could give a wrong result.
            None if frame.token != 0 => self.force_fault(mailbox, 0, WILD_BRANCH),
            None => {}
        }
        Ok(())
    }
}

/// The instruction and stack pointer that the stock code would have at `offset` in the code region.
/// In a copy of a function, this makes the push that the copy left out.
fn stock_place(sandbox: &Sandbox, offset: u32, stack_pointer: u32) -> Option<(u32, u32)> {
    let below = stack_pointer.wrapping_sub(8);
    let in_copy = sandbox.code.copied_from(offset).and_then(|origin| {
        sandbox.window.write(below.into(), u64::from(origin.return_address)).ok()?;
        Some((origin.address, below))
    });
    in_copy.or_else(|| Some((sandbox.code.stock_address(offset)?, stack_pointer)))
}

/// Whether a thread stopped at the start of the stock instruction at `pc`, or of a copy of it.
fn is_start(sandbox: &Sandbox, stop: &Stop, pc: u32) -> bool {
    let (code, at) = (&sandbox.code, stop.general[REG_RIP as usize]);
    code.target(pc).is_some_and(|start| start.address() == at)
        || code.copied_from(at as u32).is_some_and(|it| (it.offset, it.address) == (at as u32, pc))
}
