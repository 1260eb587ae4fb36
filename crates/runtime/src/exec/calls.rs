//! System calls about the process itself: its identity, clocks, timers and limits.

use super::Process;
use crate::broker::Argument::{self, Bytes, Value};
use crate::broker::{Request, Served, deny, fail};
use crate::sys::{self, address};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

const fn bytes_of<T>() -> Argument {
    Bytes(size_of::<T>() as u64)
}

/// Calls that need no more than their pointers checked.
fn shape(number: i64) -> Option<&'static [Argument]> {
    Some(match number {
        libc::SYS_getuid | libc::SYS_geteuid | libc::SYS_getgid | libc::SYS_getegid => &[],
        libc::SYS_getppid | libc::SYS_getpgrp | libc::SYS_pause => &[],
        // It has no result, so a refusal would pass for success.
        libc::SYS_sync => &[],
        libc::SYS_getresuid | libc::SYS_getresgid => &[Bytes(4); 3],
        libc::SYS_uname => const { &[bytes_of::<libc::utsname>()] },
        libc::SYS_sysinfo => const { &[bytes_of::<libc::sysinfo>()] },
        libc::SYS_times => const { &[bytes_of::<libc::tms>()] },
        libc::SYS_getrusage => const { &[Value, bytes_of::<libc::rusage>()] },
        libc::SYS_getcpu => &[Bytes(4), Bytes(4)],
        libc::SYS_umask | libc::SYS_alarm => &[Value],
        libc::SYS_sched_get_priority_max | libc::SYS_sched_get_priority_min => &[Value],
        libc::SYS_nanosleep => &[Bytes(16), Bytes(16)],
        libc::SYS_getitimer | libc::SYS_timer_gettime => &[Value, Bytes(32)],
        libc::SYS_setitimer => &[Value, Bytes(32), Bytes(32)],
        // The host has no timers of its own.
        libc::SYS_timer_settime => &[Value, Value, Bytes(32), Bytes(32)],
        libc::SYS_timer_getoverrun | libc::SYS_timer_delete => &[Value],
        _ => return None,
    })
}

/// libc falls back from a call that the kernel lacks. For these it has nothing to fall back to.
pub fn errno_for_denial(number: i64) -> i32 {
    match number {
        libc::SYS_mprotect | libc::SYS_socket | libc::SYS_execve | libc::SYS_execveat => {
            libc::EACCES
        }
        libc::SYS_fork | libc::SYS_vfork | libc::SYS_ptrace | libc::SYS_chroot => libc::EPERM,

        libc::SYS_setgroups | libc::SYS_setpgid | libc::SYS_setsid => libc::EPERM,
        libc::SYS_setpriority | libc::SYS_sched_setscheduler => libc::EPERM,
        _ => libc::ENOSYS,
    }
}

pub fn set_name(name: &OsStr) {
    let name = [name.as_bytes(), b"\0"].concat();
    // SAFETY: the kernel only reads the name.
    let _ =
        unsafe { sys::call(libc::SYS_prctl, &[libc::PR_SET_NAME as u64, address(name.as_ptr())]) };
}

impl Process {
    pub(super) fn serve_plain(&self, request: &Request) -> Option<Served> {
        let [a, b, c, d, ..] = request.arguments;
        let forward = |shape: &[_]| Ok(request.wait_for(request.number, shape)?);
        let if_own =
            |id, shape: &[_]| if self.is_own(id) { forward(shape) } else { deny(libc::EPERM) };
        let on_clock =
            |shape: &[_]| if self.is_own_clock(a) { forward(shape) } else { fail(libc::EINVAL) };
        Some(match request.number {
            libc::SYS_clock_gettime if (a as i32) >= 0 => read_clock(request, a as i32, b),
            libc::SYS_clock_gettime | libc::SYS_clock_getres => on_clock(&[Value, Bytes(16)]),
            libc::SYS_clock_nanosleep => on_clock(&[Value, Value, Bytes(16), Bytes(16)]),
            // The kernel lets a timer signal only threads of this process.
            libc::SYS_timer_create => on_clock(&[Value, bytes_of::<libc::sigevent>(), Bytes(4)]),

            libc::SYS_getgroups => forward(&[Value, Bytes(4 * u64::from(a as u32))]),
            libc::SYS_getpgid | libc::SYS_getsid | libc::SYS_sched_getscheduler => {
                if_own(a, &[Value])
            }
            libc::SYS_sched_getparam => if_own(a, &[Value, Bytes(4)]),
            libc::SYS_sched_getaffinity | libc::SYS_sched_setaffinity => {
                if_own(a, &[Value, Value, Bytes(b)])
            }
            libc::SYS_getpriority if a as u32 == libc::PRIO_PROCESS => if_own(b, &[Value, Value]),
            // A program may give way to others, but not push ahead.
            libc::SYS_setpriority if a as u32 == libc::PRIO_PROCESS && self.is_own(b) => {
                // SAFETY: it takes no pointer.
                let now = unsafe { sys::call(libc::SYS_getpriority, &[a, b]) };
                let is_nicer = now.is_ok_and(|now| c as i32 >= 20 - now as i32);
                if is_nicer { forward(&[Value; 3]) } else { deny(libc::EACCES) }
            }
            libc::SYS_setuid => keep_ids(libc::SYS_getresuid, &[a]),
            libc::SYS_setreuid => keep_ids(libc::SYS_getresuid, &[a, b]),
            libc::SYS_setresuid => keep_ids(libc::SYS_getresuid, &[a, b, c]),
            libc::SYS_setgid => keep_ids(libc::SYS_getresgid, &[a]),
            libc::SYS_setregid => keep_ids(libc::SYS_getresgid, &[a, b]),
            libc::SYS_setresgid => keep_ids(libc::SYS_getresgid, &[a, b, c]),
            libc::SYS_prctl => match a as i32 {
                libc::PR_SET_NAME | libc::PR_GET_NAME => forward(&[Value, Bytes(16)]),
                _ => deny(libc::EINVAL),
            },
            libc::SYS_membarrier => match a as i32 {
                libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED
                | libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED => forward(&[Value]),
                _ => fail(libc::ENOSYS),
            },

            libc::SYS_getrlimit => self.limits(request, a as u32, 0, b),
            libc::SYS_setrlimit => self.limits(request, a as u32, b, 0),
            libc::SYS_prlimit64 if self.is_own(a) => self.limits(request, b as u32, c, d),
            libc::SYS_prlimit64 => deny(libc::EPERM),
            // Any children are from before the process became Bulkhead.
            libc::SYS_wait4 | libc::SYS_waitid => fail(libc::ECHILD),
            number => forward(shape(number)?),
        })
    }

    /// Whether `id` is zero or one of this process's threads.
    pub(super) fn is_own(&self, id: u64) -> bool {
        // SAFETY: signal zero is not sent.
        id as i32 == 0 || unsafe { sys::call(libc::SYS_tgkill, &[self.id.into(), id, 0]) }.is_ok()
    }

    /// A negative clock holds the id of a process or thread, or else a descriptor.
    pub(super) fn is_own_clock(&self, clock: u64) -> bool {
        match clock as i32 {
            // These can wake a machine that is suspended.
            libc::CLOCK_REALTIME_ALARM | libc::CLOCK_BOOTTIME_ALARM => false,
            0.. => true,
            clock => clock & 3 != 3 && self.is_own(!(clock >> 3) as u64),
        }
    }
}

/// Programs drop privileges that they may not have. That succeeds if it changes nothing.
fn keep_ids(getter: i64, wanted: &[u64]) -> Served {
    let mut ids = [0_u32; 3];
    // SAFETY: the kernel writes the three ids.
    unsafe { sys::call(getter, &ids.each_mut().map(|id| address(&raw mut *id))) }?;
    let is_kept = |id: &u64| *id as u32 == u32::MAX || ids == [*id as u32; 3];
    if wanted.iter().all(is_kept) { Ok(0) } else { deny(libc::EPERM) }
}

/// The window has no vDSO, but the host has.
fn read_clock(request: &Request, clock: i32, at: u64) -> Served {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is ours to write.
    if unsafe { libc::clock_gettime(clock, &mut time) } != 0 {
        return fail(libc::EINVAL);
    }
    request.sandbox.window.write(at, [time.tv_sec, time.tv_nsec])?;
    Ok(0)
}
