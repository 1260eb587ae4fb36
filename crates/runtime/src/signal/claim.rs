//! The signals that are the runtime's own: faults in translated code or in a copy, and notices.

use super::notice::Info;
use crate::fault::Trap;
use crate::switch::{self, HOST_STACK};
use crate::thread::Thread;
use crate::window::copy;
use libc::{REG_RAX, REG_RBP, REG_RDX, REG_RIP, REG_RSP, ucontext_t};

/// Deals with the signal if it is ours.
pub fn claim(thread: &Thread, info: &Info, context: &mut ucontext_t) -> bool {
    if info.is_notice() {
        notice(thread, info, context);
        return true;
    }
    if !info.is_from_instruction() {
        return false;
    }
    let registers = &mut context.uc_mcontext.gregs;
    let pc = registers[REG_RIP as usize] as u64;
    // Verified code has no way to raise SIGTRAP, so that is the program stepping itself.
    let ours = is_in_switch(thread) && switch::is_translated(pc) && info.signal != libc::SIGTRAP;
    if !ours
        && [libc::SIGSEGV, libc::SIGBUS].contains(&info.signal)
        && let Some(recovery) = copy::recovery(pc)
    {
        registers[REG_RIP as usize] = recovery as i64;
        registers[REG_RAX as usize] = 1;
        registers[REG_RDX as usize] = info.address() as i64;
        return true;
    }
    if is_in_switch(thread) && info.signal == libc::SIGFPE && switch::is_x87_check(pc) {
        thread.trap.set(Trap { signal: info.signal, ..Trap::NONE });
        leave(context);
        return true;
    }
    if ours {
        interrupt(thread, context, info.signal, info.address());
    }
    ours
}

/// Whether the thread is in translated code, or on its way in or out.
pub fn is_in_switch(thread: &Thread) -> bool {
    thread.presence().is_some() && switch::read_slot(HOST_STACK) != 0
}

fn notice(thread: &Thread, info: &Info, context: &mut ucontext_t) {
    let is_tick = info.code == libc::SI_TIMER;
    match thread.presence() {
        Some(presence) => {
            if is_tick {
                presence.budget.tick(info.overrun as u32);
            }
            if presence.must_leave() {
                evict(thread, context);
            }
        }
        None if is_tick && !thread.is_in_runtime() => thread.timer.stop(),
        None => {}
    }
}

/// Gets a present thread out of translated code, and keeps it out.
pub fn evict(thread: &Thread, context: &mut ucontext_t) {
    if let Some(presence) = thread.presence() {
        presence.bar_entry();
    }
    let pc = context.uc_mcontext.gregs[REG_RIP as usize] as u64;
    // In the switch, the thread may already be leaving for a fault, whose record must stay.
    if is_in_switch(thread) && switch::can_interrupt(pc) {
        if switch::is_translated(pc) {
            interrupt(thread, context, 0, 0);
        } else {
            leave(context);
        }
    }
}

fn interrupt(thread: &Thread, context: &mut ucontext_t, signal: i32, address: u64) {
    let [code_offset, stack_pointer, frame_pointer] =
        [REG_RIP, REG_RSP, REG_RBP].map(|index| context.uc_mcontext.gregs[index as usize] as u32);
    thread.trap.set(Trap { signal, code_offset, stack_pointer, frame_pointer, address });
    leave(context);
}

/// Sends a thread that is in the switch, or in translated code, to the way out.
pub fn leave(context: &mut ucontext_t) {
    let registers = &mut context.uc_mcontext.gregs;
    registers[REG_RIP as usize] = switch::interrupt_exit() as i64;
    registers[REG_RSP as usize] = switch::read_slot(HOST_STACK) as i64;
}
