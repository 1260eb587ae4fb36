//! System calls from a window. Whatever is not served here or by the window's owner is denied.
//!
//! Arguments are copied once and then checked. A pointer reaches the kernel only as a range that
//! lies inside the window.

pub mod files;
pub mod libraries;
mod memory;
mod names;
mod refusal;
pub mod restart;
mod wait;

pub use memory::{Code, Source};
pub use names::name;
pub use refusal::{Refusal, Served, deny, fail};

use crate::cpu::Cpu;
use crate::sandbox::Sandbox;
use crate::sys::{self, Errno};
use crate::thread::presence::Presence;
use bulkhead_abi::layout::PAGE;

pub const DENIED: Errno = Errno(libc::EACCES);
const UNSUPPORTED: Errno = Errno(libc::ENOSYS);
const ARCH_SET_FS: u64 = 0x1002;

/// One system call.
pub struct Request<'a> {
    pub sandbox: &'a Sandbox,
    pub presence: &'a Presence<'a>,
    pub number: i64,
    pub arguments: [u64; 6],
    /// The process id that the window sees.
    pub pid: u32,
}

pub enum Answer {
    Reply(sys::Result),
    Exit,
    /// It sent itself a signal.
    Raise,
    Denied,
}

impl<'a> Request<'a> {
    pub fn new(sandbox: &'a Sandbox, presence: &'a Presence, cpu: &Cpu, pid: u32) -> Self {
        let number = (cpu.registers.rax as i32).into();
        Self { sandbox, presence, number, arguments: cpu.registers.syscall_arguments(), pid }
    }

    /// Serves what every window may ask for: memory, time, randomness and futexes.
    pub fn serve(&self, cpu: &mut Cpu) -> Answer {
        let [a, b, c, ..] = self.arguments;
        Answer::Reply(match self.number {
            libc::SYS_mmap | libc::SYS_mprotect if c as i32 & libc::PROT_EXEC != 0 => {
                return Answer::Denied;
            }
            libc::SYS_mmap if self.mapping().is_anonymous() => self.map(self.mapping(), None),
            libc::SYS_munmap => self.unmap(),
            libc::SYS_mprotect => self.protect(),
            libc::SYS_madvise => self.advise(),
            libc::SYS_brk => Ok(self.sandbox.memory().set_break(&self.sandbox.window, a).into()),

            libc::SYS_futex => self.futex(),
            libc::SYS_nanosleep => self.sleep(None, a, b),
            libc::SYS_clock_nanosleep => self.sleep(
                (b as i32 & libc::TIMER_ABSTIME != 0).then_some(a as i32),
                c,
                self.arguments[3],
            ),
            libc::SYS_pause => self.pause(),
            libc::SYS_sched_yield => self.forward(&[]),

            // Negative clock ids name other processes and descriptors.
            libc::SYS_clock_gettime | libc::SYS_clock_getres if (a as i32) < 0 => {
                Err(Errno(libc::EINVAL))
            }
            libc::SYS_clock_gettime | libc::SYS_clock_getres => self.forward(&[Value, Bytes(16)]),
            libc::SYS_gettimeofday => self.forward(&[Bytes(16), Bytes(8)]),
            libc::SYS_time => self.forward(&[Bytes(8)]),
            libc::SYS_getrandom => {
                self.forward(&[Bytes(b.min(1 << 20)), Fixed(b.min(1 << 20)), Fixed(0)])
            }

            libc::SYS_arch_prctl if a == ARCH_SET_FS => {
                cpu.thread = b as u32;
                Ok(0)
            }
            libc::SYS_getpid | libc::SYS_gettid | libc::SYS_set_tid_address => Ok(self.pid.into()),
            // A window is sent no signals, so there is nothing to block or handle.
            libc::SYS_rt_sigprocmask => self.zero(c, 8),
            libc::SYS_rt_sigaction => self.zero(c, 32),
            // glibc has a way round each of these.
            libc::SYS_arch_prctl
            | libc::SYS_clone3
            | libc::SYS_mremap
            | libc::SYS_prlimit64
            | libc::SYS_rseq
            | libc::SYS_sched_getaffinity
            | libc::SYS_set_robust_list
            | libc::SYS_sysinfo => Err(UNSUPPORTED),

            libc::SYS_exit | libc::SYS_exit_group => return Answer::Exit,
            libc::SYS_kill if a == self.pid.into() && b != 0 => return Answer::Raise,
            libc::SYS_tgkill if a == self.pid.into() && c != 0 => return Answer::Raise,
            _ => return Answer::Denied,
        })
    }

    /// Makes the same call for the window, with each argument as `shape` says.
    pub fn forward(&self, shape: &[Argument]) -> sys::Result {
        // SAFETY: each caller's shape describes its call, so the kernel touches only the window.
        unsafe { sys::call(self.number, &self.shaped(shape)?) }
    }

    /// Like `forward`, for a call that may block. It can end in [`restart::RESTART`].
    pub fn wait_for(&self, number: i64, shape: &[Argument]) -> sys::Result {
        // SAFETY: as in `forward`.
        unsafe { restart::call(number, &self.shaped(shape)?) }
    }

    fn shaped(&self, shape: &[Argument]) -> sys::Result<[u64; 6]> {
        // The host's first page is never mapped, but later ones may be.
        let pointer = |at, len| match at {
            0 if len <= PAGE.into() => Ok(0),
            _ => self.sandbox.window.locate(at, len),
        };
        let mut arguments = [0; 6];
        for ((passed, given), kind) in arguments.iter_mut().zip(self.arguments).zip(shape) {
            *passed = match *kind {
                Value => given,
                Fixed(value) => value,
                Bytes(len) => pointer(given, len)?,
                At(at, len) => pointer(at, len)?,
                Descriptor => return Err(Errno(libc::EBADF)),
            };
        }
        Ok(arguments)
    }

    fn zero(&self, at: u64, len: usize) -> sys::Result {
        if at != 0 {
            self.sandbox.window.write_bytes(at, &[0; 32][..len])?;
        }
        Ok(0)
    }

    /// The path in the request, if its kind of call has one.
    pub fn path<'b>(&self, room: &'b mut [u8]) -> Option<&'b [u8]> {
        let index = match self.number {
            libc::SYS_open
            | libc::SYS_creat
            | libc::SYS_stat
            | libc::SYS_lstat
            | libc::SYS_access => 0,
            libc::SYS_readlink | libc::SYS_mkdir | libc::SYS_unlink | libc::SYS_execve => 0,
            libc::SYS_openat | libc::SYS_openat2 | libc::SYS_newfstatat | libc::SYS_statx => 1,
            libc::SYS_faccessat | libc::SYS_faccessat2 | libc::SYS_readlinkat => 1,
            _ => return None,
        };
        self.sandbox.window.read_string(self.arguments[index], room).ok()
    }
}

/// How one argument is passed on.
#[derive(Clone, Copy)]
pub enum Argument {
    /// A number, as it is.
    Value,
    /// This number instead.
    Fixed(u64),
    /// A pointer to this many bytes, or null.
    Bytes(u64),
    /// The same, but with this pointer instead.
    At(u64, u64),
    /// One of the window's descriptors, which only [`files::Files::forward`] knows.
    Descriptor,
}
use Argument::{At, Bytes, Descriptor, Fixed, Value};
