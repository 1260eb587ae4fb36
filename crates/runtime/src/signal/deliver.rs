//! The wrapper around every handler, and the delivery of the host's signals to the host.

use super::action::{self, Action};
use super::claim;
use super::mask::{self, FAULTS, bit};
use super::notice::Info;
use super::stack::Stack;
use crate::switch::{self, HOST_STACK, INTERRUPT, SLOTS_END};
use crate::sys::{self, address};
use crate::thread::presence::{AWAY, Presence, SUSPENDED};
use crate::thread::{self, Thread};
use crate::unwind;
use bulkhead_abi::layout::{GUARD, RED_ZONE, WINDOW_SIZE};
use bulkhead_abi::slot;
use libc::{REG_RSP, ucontext_t};
use std::arch::naked_asm;

/// How the wrapper goes on: at `frame`, a signal frame, with the host's `handler` or with none.
#[repr(C)]
struct Next {
    frame: u64,
    handler: usize,
}

/// What the kernel runs, with every signal blocked. The frame starts at `rsp` with the return
/// address, and the context and the signal's information are at fixed places in it.
#[unsafe(naked)]
pub unsafe extern "C" fn on_signal(signal: i32, info: *mut Info, context: *mut ucontext_t) {
    naked_asm!(
        ".cfi_startproc",
        "mov rdi, rsi",
        "mov rsi, rdx",
        "push rdi",
        ".cfi_adjust_cfa_offset 8",
        "call {triage}",
        "pop rdi",
        ".cfi_adjust_cfa_offset -8",
        "test rdx, rdx",
        "jz 2f",
        // Go on in the frame's new place, as if the kernel had put it there.
        "sub rdi, rsp",
        "add rdi, rax",
        "mov rsp, rax",
        "lea rsi, [rsp + 8]",
        "jmp {run_handler}",
        "2: ret",
        ".cfi_endproc",
        triage = sym triage,
        run_handler = sym run_handler,
    )
}

// The kernel's `ucontext` is shorter than glibc's, and `Info` follows it, so both are raw pointers
// here: only the fields that the two layouts share are ever touched.
unsafe extern "C" fn triage(info: *const Info, context: *mut ucontext_t) -> Next {
    const DONE: Next = Next { frame: 0, handler: 0 };
    let thread = thread::current();
    // SAFETY: the kernel wrote both.
    let (info, context) = unsafe { (&info.read(), &mut *context) };
    if claim::claim(thread, info, context) {
        return DONE;
    }
    let action = action::wanted(info.signal);
    if !action.is_function() {
        if action.handler == libc::SIG_DFL || info.is_from_instruction() {
            action::kernel(info.signal, Some(&Action::default()));
            let _ = info.send(sys::thread_id());
        }
        return DONE;
    }
    // A fault signal that someone sent cannot be put off, since blocking it would be fatal.
    if thread.is_in_runtime() && !info.is_from_instruction() && FAULTS & bit(info.signal) == 0 {
        *mask::first_word(&mut context.uc_sigmask) |= bit(info.signal);
        thread.deferred.set(thread.deferred.get() | bit(info.signal));
        let _ = info.send(sys::thread_id());
        return DONE;
    }
    if !thread.is_in_runtime() {
        // The thread was about to let these in. A call from the handler would take the list.
        *mask::first_word(&mut context.uc_sigmask) &= !thread.deferred.take();
    }
    if action.has(libc::SA_RESETHAND) {
        action::install(info.signal, Action::default());
    }
    // SAFETY: the context is in the kernel's frame.
    Next { frame: unsafe { move_frame(thread, &action, context) }, handler: action.handler }
}

/// Copies the signal frame to where the kernel would have put it for `action`, had the thread
/// been in host code, and returns its start.
unsafe fn move_frame(thread: &Thread, action: &Action, context: &mut ucontext_t) -> u64 {
    let frame = address(context) - 8;
    let mut stack_pointer = context.uc_mcontext.gregs[REG_RSP as usize] as u64;
    let kernels = Stack::from_kernel(&context.uc_stack);
    if !kernels.holds(frame) || kernels.holds(stack_pointer) {
        // The kernel stayed on the interrupted stack. It is not a window's, because a thread with
        // no alternate stack enters none.
        return frame;
    }
    let window = switch::read_slot(slot::WINDOW);
    if claim::is_in_switch(thread)
        && stack_pointer.wrapping_sub(window - GUARD) <= WINDOW_SIZE + 2 * GUARD
    {
        stack_pointer = switch::read_slot(HOST_STACK);
    }
    let hosts = if thread.stacks.has_private() { thread.stacks.hosts.get() } else { kernels };
    let top = if action.has(libc::SA_ONSTACK) && hosts.size != 0 && !hosts.holds(stack_pointer) {
        hosts.start + hosts.size
    } else {
        stack_pointer - u64::from(RED_ZONE)
    };
    // The frame reaches to the top of the kernel's stack. Its vector state is 64-byte aligned.
    let end = kernels.start + kernels.size;
    let distance = top.wrapping_sub(end) & !63;
    if distance != 0 {
        let vectors = &mut context.uc_mcontext.fpregs;
        *vectors = vectors.wrapping_byte_add(distance as usize);
        // SAFETY: the destination is free stack, as it would be for the kernel.
        unsafe {
            std::ptr::copy(
                frame as *const u8,
                frame.wrapping_add(distance) as *mut u8,
                (end - frame) as usize,
            )
        };
    }
    frame.wrapping_add(distance)
}

type Handler = unsafe extern "C-unwind" fn(i32, *mut Info, *mut ucontext_t);

/// Runs on the host's stack, and returns to the kernel through the moved frame.
unsafe extern "C-unwind" fn run_handler(
    info: *mut Info,
    context: *mut ucontext_t,
    handler: Handler,
) {
    let thread = thread::current();
    // SAFETY: both are in the frame, and no reference to them is held while the handler runs.
    let (signal, blocked) =
        unsafe { ((*info).signal, *mask::first_word(&mut (*context).uc_sigmask)) };
    let action = action::wanted(signal);
    let itself = if action.has(libc::SA_NODEFER) { 0 } else { bit(signal) };
    let blocked = (blocked | action.mask) & !FAULTS | itself;
    let run = || {
        // The handler's mask is not known to be fit for a call, nor is what a `longjmp` leaves.
        thread.prepared.set(thread.prepared.get() && blocked & FAULTS == 0);
        mask::replace(blocked);
        // SAFETY: the program installed the handler for this signal.
        unsafe { handler(signal, info, context) };
        mask::replace(!0);
    };
    let may_go_on = match thread.presence() {
        Some(presence) => suspend(thread, presence, run),
        None => {
            run();
            true
        }
    };
    // SAFETY: the handler is done with the context.
    let context = unsafe { &mut *context };
    if !may_go_on {
        claim::evict(thread, context);
    }
    // `sigreturn` restores the mask and the alternate stack from before the handler, which may
    // have made this thread's first call.
    if thread.stacks.has_private() {
        context.uc_stack = thread.stacks.private.get().to_kernel();
        *mask::first_word(&mut context.uc_sigmask) &= !FAULTS;
    }
}

/// Runs a handler that interrupted a call, as if it were another thread, and says whether the call
/// may go on. The call's context is in the middle of library code, so the handler cannot use it.
fn suspend(thread: &Thread, presence: &Presence, handler: impl FnOnce()) -> bool {
    const SLOTS: usize = (SLOTS_END - slot::WINDOW) as usize / 8;
    let offsets: [u32; SLOTS] = std::array::from_fn(|index| slot::WINDOW + 8 * index as u32);
    let (slots, gs_base, trap) =
        (offsets.map(switch::read_slot), switch::gs_base(), thread.trap.get());
    let (lane, had_suspended_call) = (thread.lane.take(), thread.has_suspended_call.replace(true));
    let restore_lane = || {
        thread.has_suspended_call.set(had_suspended_call);
        if let Some(handlers) = thread.lane.replace(lane) {
            handlers.release();
        }
    };
    // Only a fault signal that someone sent gets here from the runtime, which may be copying.
    let in_runtime = thread.is_in_runtime();
    if !in_runtime {
        presence.release(SUSPENDED);
    }
    thread.clear_presence();
    switch::write_slot(HOST_STACK, 0);
    switch::write_slot(INTERRUPT, 0);
    switch::write_slot(slot::HAS_SAVED_MXCSR, 0);

    unwind::watched(handler, &|| {
        thread.in_runtime(|| {
            restore_lane();
            presence.release(AWAY);
            if let Some(caller) = &presence.caller {
                caller.abandon(presence.entered_in);
            }
        });
    });

    restore_lane();
    offsets.into_iter().zip(slots).for_each(|(offset, value)| switch::write_slot(offset, value));
    switch::set_gs_base(gs_base);
    thread.trap.set(trap);
    // SAFETY: the presence belongs to the interrupted call, which clears it when it ends.
    unsafe { thread.set_presence(Some(presence)) };
    let timed = presence.budget.left().is_none() || thread.timer.start().is_ok();
    presence.claim() && timed
}
