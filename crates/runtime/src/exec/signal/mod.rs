//! The program's signals.
//!
//! The kernel keeps each thread's mask and the default actions, so it picks threads, queues signals
//! and kills just as it would natively. A signal that the program handles is caught on the host's
//! stack, and the thread leaves the window. The runtime then writes a frame there, and enters the
//! handler as it enters any code.
//!
//! `sigreturn` trusts nothing. Either it enters at a table entry, where any registers are safe, or
//! it takes up a record that never left the host.

mod calls;
mod catch;
mod deliver;
mod frame;
mod state;

pub use catch::Mailbox;
pub use deliver::Signals;
pub use state::State;

use crate::broker::{Request, Served, restart};
use crate::signal::mask::{self, bit};
use crate::sys::{self, address, lock};
use std::sync::Mutex;

const LAST: i32 = 64;
const SA_RESTORER: u64 = 0x0400_0000;
/// Instructions raise these, so the kernel must neither block them nor take its own action.
const KEPT: u64 = mask::FAULTS | bit(libc::SIGTRAP);
const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Action {
    handler: u64,
    flags: u64,
    restorer: u64,
    mask: u64,
}

// SAFETY: it is four words.
unsafe impl crate::window::Plain for Action {}

impl Action {
    fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }

    fn is_function(&self) -> bool {
        self.handler > libc::SIG_IGN as u64
    }

    /// Gives the kernel the action that serves for this one. No address in it is the program's.
    fn install(&self, signal: i32) {
        let mut real = Self { handler: self.handler, ..Self::default() };
        if self.is_function() || KEPT & bit(signal) != 0 {
            let restarts = self.has(libc::SA_RESTART) || !self.is_function();
            let flags =
                libc::SA_ONSTACK | libc::SA_SIGINFO | if restarts { libc::SA_RESTART } else { 0 };
            real = Self {
                handler: catch::on_signal as *const () as u64,
                flags: flags as u64 | SA_RESTORER,
                restorer: catch::restorer as *const () as u64,
                mask: !0,
            };
        }
        kernel(signal, Some(&real));
    }
}

/// Returns the old action.
fn kernel(signal: i32, new: Option<&Action>) -> Action {
    let mut old = Action::default();
    let arguments = [signal as u64, new.map_or(0, |new| address(new)), address(&raw mut old), 8];
    // SAFETY: both are in the kernel's layout, and any handler is `on_signal`.
    let _ = unsafe { sys::call(libc::SYS_rt_sigaction, &arguments) };
    old
}

/// The actions that the program has asked for.
pub struct Actions(Mutex<[Action; LAST as usize + 1]>);

/// Takes the fault signals. Returns the actions and the mask that the program inherits.
pub fn take_over() -> (Actions, u64) {
    let mut actions = [Action::default(); _];
    for signal in 1..=LAST {
        let action = &mut actions[signal as usize];
        action.handler = (kernel(signal, None).handler == libc::SIG_IGN as u64).into();
        if KEPT & bit(signal) != 0 {
            action.install(signal);
        }
    }
    (Actions(Mutex::new(actions)), mask::unblock(KEPT))
}

impl Actions {
    /// Returns the old action.
    fn replace(&self, signal: i32, new: Option<Action>) -> Action {
        let action = &mut lock(&self.0)[signal as usize];
        let old = *action;
        if let Some(new) = new {
            *action = Action { mask: new.mask & !UNBLOCKABLE, ..new };
            action.install(signal);
        }
        old
    }

    /// The host's glibc installs a handler of its own when it starts its first thread.
    pub fn reclaim_from_libc(&self) {
        const SETXID: i32 = 33;
        lock(&self.0)[SETXID as usize].install(SETXID);
    }
}

/// Fails with `RESTART` if a signal has been caught, which must be delivered first.
fn set_kernel_mask(mask: u64) -> sys::Result {
    let mask = mask & !KEPT;
    let arguments = [libc::SIG_SETMASK as u64, address(&mask), 0, 8];
    // SAFETY: the kernel only reads the mask.
    unsafe { restart::call(libc::SYS_rt_sigprocmask, &arguments) }
}

pub fn block_all() -> sys::Result {
    set_kernel_mask(!0)
}

/// A mask of the program's, fit for the kernel.
pub fn read_mask(request: &Request, at: u64) -> Served {
    Ok(request.sandbox.window.read::<u64>(at)? & !KEPT)
}

fn raise(signal: i32) {
    let arguments = [sys::process_id() as u64, sys::thread_id() as u64, signal as u64];
    // SAFETY: it takes no pointer.
    let _ = unsafe { sys::call(libc::SYS_tgkill, &arguments) };
}

fn die_of(signal: i32) -> ! {
    loop {
        kernel(signal, Some(&Action::default()));
        mask::unblock(bit(signal));
        raise(signal);
    }
}
