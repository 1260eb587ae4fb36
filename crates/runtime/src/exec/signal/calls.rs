//! The system calls about signals.

use super::{Action, LAST, Mailbox, UNBLOCKABLE, read_mask};
use crate::broker::Argument::{Bytes, Fixed, Value};
use crate::broker::{Request, Served, deny, fail};
use crate::exec::task::{Next, Task};
use crate::signal::mask::bit;
use crate::sys::address;

const INFO: u64 = size_of::<libc::siginfo_t>() as u64;

impl Task {
    pub(in crate::exec) fn serve_signals(
        &mut self,
        request: &Request,
        mailbox: &Mailbox,
    ) -> Option<Next> {
        let [a, b, c, d, ..] = request.arguments;
        let forward = |shape: &[_]| Ok(request.wait_for(request.number, shape)?);
        let is_itself = a as u32 == self.process.id;
        Some(Next::Reply(match request.number {
            libc::SYS_rt_sigreturn => match self.leave_handler(mailbox) {
                Ok(()) => return Some(Next::Resume),
                Err(errno) => Err(errno.into()),
            },
            libc::SYS_rt_sigaction | libc::SYS_rt_sigprocmask if d != 8 => fail(libc::EINVAL),
            libc::SYS_rt_sigaction => self.change_action(request),
            libc::SYS_rt_sigprocmask => self.change_mask(request),
            libc::SYS_sigaltstack => self.change_stack(request),
            libc::SYS_rt_sigpending => pending(request, mailbox),
            libc::SYS_rt_sigsuspend => {
                read_mask(request, a).and_then(|mask| forward(&[Fixed(address(&mask)), Value]))
            }
            libc::SYS_rt_sigtimedwait => forward(&[Bytes(8), Bytes(INFO), Bytes(16), Value]),

            libc::SYS_kill if is_itself => {
                self.before_sending(b);
                forward(&[Value, Value])
            }
            libc::SYS_tgkill if is_itself => {
                self.before_sending(c);
                forward(&[Value, Value, Value])
            }
            libc::SYS_tkill if self.process.is_own(a) => {
                let shape = [Fixed(self.process.id.into()), Fixed(a), Fixed(b)];
                request.wait_for(libc::SYS_tgkill, &shape).map_err(Into::into)
            }
            libc::SYS_rt_sigqueueinfo if is_itself => {
                queued(request, c).and_then(|info| forward(&[Value, Value, Fixed(address(&info))]))
            }
            libc::SYS_rt_tgsigqueueinfo if is_itself => queued(request, d)
                .and_then(|info| forward(&[Value, Value, Value, Fixed(address(&info))])),
            libc::SYS_kill
            | libc::SYS_tgkill
            | libc::SYS_tkill
            | libc::SYS_rt_sigqueueinfo
            | libc::SYS_rt_tgsigqueueinfo => deny(libc::EPERM),
            _ => return None,
        }))
    }

    /// After `abort`, the kernel ends the process without the runtime's knowing.
    fn before_sending(&self, signal: u64) {
        let is_abort = signal as i32 == libc::SIGABRT;
        if is_abort && self.process.actions.replace(libc::SIGABRT, None).handler == 0 {
            self.process.reports.explain();
        }
    }

    fn change_action(&self, request: &Request) -> Served {
        let ([signal, new, old, ..], window) = (request.arguments, &request.sandbox.window);
        let signal = signal as i32;
        if !(1..=LAST).contains(&signal) || new != 0 && UNBLOCKABLE & bit(signal) != 0 {
            return fail(libc::EINVAL);
        }
        let new: Option<Action> = (new != 0).then(|| window.read(new)).transpose()?;
        let before = self.process.actions.replace(signal, new);
        if old != 0 {
            window.write(old, before)?;
        }
        Ok(0)
    }

    fn change_mask(&mut self, request: &Request) -> Served {
        let ([how, new, old, ..], window) = (request.arguments, &request.sandbox.window);
        let before = self.signals.mask();
        if new != 0 {
            let set: u64 = window.read(new)?;
            self.set_mask(match how as i32 {
                libc::SIG_BLOCK => before | set,
                libc::SIG_UNBLOCK => before & !set,
                libc::SIG_SETMASK => set,
                _ => return fail(libc::EINVAL),
            })?;
        }
        if old != 0 {
            window.write(old, before)?;
        }
        Ok(0)
    }

    fn change_stack(&mut self, request: &Request) -> Served {
        let ([new, old, ..], window) = (request.arguments, &request.sandbox.window);
        let before = self.signals.describe_stack(self.cpu.registers.stack_pointer());
        if new != 0 {
            self.set_stack(window.read(new)?)?;
        }
        if old != 0 {
            window.write(old, before)?;
        }
        Ok(0)
    }

    /// The kernel never hears of the program's alternate stack.
    pub(super) fn set_stack(&mut self, [start, flags, size]: [u64; 3]) -> Served<()> {
        if self.signals.is_on_stack(self.cpu.registers.stack_pointer()) {
            return fail(libc::EPERM);
        }
        self.signals.stack = match flags as i32 & i32::MAX {
            libc::SS_DISABLE => [0; 3],
            0 | libc::SS_ONSTACK if size < libc::MINSIGSTKSZ as u64 => return fail(libc::ENOMEM),
            0 | libc::SS_ONSTACK => [start, flags, size],
            _ => return fail(libc::EINVAL),
        };
        Ok(())
    }
}

fn pending(request: &Request, mailbox: &Mailbox) -> Served {
    let mut set = 0_u64;
    request.wait_for(libc::SYS_rt_sigpending, &[Fixed(address(&raw mut set)), Fixed(8)])?;
    request.sandbox.window.write(request.arguments[0], set | mailbox.held.get())?;
    Ok(0)
}

/// The kernel lets a process send itself any code, and the host would take some for real faults.
fn queued(request: &Request, at: u64) -> Served<[u32; 32]> {
    let info: [u32; 32] = request.sandbox.window.read(at)?;
    if info[2] as i32 == libc::SI_QUEUE { Ok(info) } else { deny(libc::EPERM) }
}
