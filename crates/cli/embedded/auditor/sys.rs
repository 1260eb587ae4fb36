//! System calls, made directly.

use crate::names::REFUSED;
use core::arch::asm;
use core::ffi::{CStr, c_char};

const READ: usize = 0;
const WRITE: usize = 1;
const OPEN: usize = 2;
const CLOSE: usize = 3;
const STAT: usize = 4;
const MMAP: usize = 9;
const RT_SIGACTION: usize = 13;
const RT_SIGPROCMASK: usize = 14;
const PREAD: usize = 17;
const DUP2: usize = 33;
const CLONE: usize = 56;
const EXECVE: usize = 59;
const EXIT: usize = 60;
const WAIT4: usize = 61;
const FCNTL: usize = 72;
const GETCWD: usize = 79;
const READLINK: usize = 89;
const EXIT_GROUP: usize = 231;
const PIPE2: usize = 293;
const CLOSE_RANGE: usize = 436;

const O_CLOEXEC: usize = 0o2000000;
pub const SIGCHLD: usize = 17;

/// Gives `None` for any error. Arguments that are left out are zero.
///
/// # Safety
/// The arguments must be valid for the call.
unsafe fn call<const N: usize>(number: usize, given: [usize; N]) -> Option<usize> {
    let argument = |index: usize| given.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: the caller vouches for the call, which changes only these registers.
    unsafe {
        asm!("syscall", inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    usize::try_from(result).ok()
}

pub struct Descriptor(usize);

impl Descriptor {
    pub fn open(path: &CStr) -> Option<Self> {
        // SAFETY: the path is a C string.
        unsafe { call(OPEN, [path.as_ptr() as usize, O_CLOEXEC]) }.map(Self)
    }

    /// The reading end, then the writing end.
    pub fn pipe() -> Option<[Self; 2]> {
        let mut ends = [0u32; 2];
        // SAFETY: there is room for both descriptors.
        unsafe { call(PIPE2, [ends.as_mut_ptr() as usize, O_CLOEXEC]) }?;
        Some(ends.map(|end| Self(end as usize)))
    }

    pub fn read(&self, buffer: &mut [u8]) -> Option<usize> {
        // SAFETY: the kernel writes within the buffer.
        unsafe { call(READ, [self.0, buffer.as_mut_ptr() as usize, buffer.len()]) }
    }

    pub fn read_at<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let arguments = [self.0, buffer.as_mut_ptr() as usize, buffer.len(), offset as usize];
        // SAFETY: the kernel writes within the buffer.
        buffer.get(..unsafe { call(PREAD, arguments) }?)
    }

    /// Makes this the standard output of the next program. It may be descriptor 1 already.
    pub fn become_output(&self) -> Option<()> {
        const F_SETFD: usize = 2;
        // SAFETY: neither call takes a pointer.
        unsafe { call(DUP2, [self.0, 1]).and_then(|_| call(FCNTL, [1, F_SETFD, 0])) }.map(drop)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: this owns the descriptor.
        unsafe { call(CLOSE, [self.0]) };
    }
}

/// For a child, whose descriptors are copies.
pub fn close_all_but_standard_streams() {
    // SAFETY: the call takes no pointer.
    unsafe { call(CLOSE_RANGE, [3, u32::MAX as usize]) };
}

/// Zeroed, page-aligned memory that is never freed.
pub fn allocate(len: usize) -> Option<*mut u8> {
    const READ_WRITE: usize = 3;
    const PRIVATE_ANONYMOUS: usize = 0x22;
    // SAFETY: the kernel chooses an unused address.
    unsafe { call(MMAP, [0, len, READ_WRITE, PRIVATE_ANONYMOUS, usize::MAX]) }.map(|at| at as _)
}

pub fn working_directory(buffer: &mut [u8]) -> Option<&[u8]> {
    // SAFETY: the kernel writes within the buffer.
    let len_with_nul = unsafe { call(GETCWD, [buffer.as_mut_ptr() as usize, buffer.len()]) }?;
    buffer.get(..len_with_nul.checked_sub(1)?)
}

pub fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let arguments = [path.as_ptr() as usize, buffer.as_mut_ptr() as usize, buffer.len()];
    // SAFETY: the path is a C string, and the kernel writes within the buffer.
    buffer.get(..unsafe { call(READLINK, arguments) }?)
}

/// A file's device and inode numbers.
pub fn inode(path: &CStr) -> Option<[u64; 2]> {
    let mut status = [0u64; 18];
    // SAFETY: the path is a C string, and the array is as long as the kernel's `stat`.
    unsafe { call(STAT, [path.as_ptr() as usize, status.as_mut_ptr() as usize]) }?;
    Some([status[0], status[1]])
}

/// Returns the mask that it replaces.
pub fn set_signal_mask(mask: u64) -> u64 {
    const SIG_SETMASK: usize = 2;
    let mut old = 0u64;
    // SAFETY: both pointers lead to a kernel signal set.
    unsafe { call(RT_SIGPROCMASK, [SIG_SETMASK, &raw const mask as _, &raw mut old as _, 8]) };
    old
}

pub fn restore_default_action(signal: usize) {
    let action = [0usize; 4];
    // SAFETY: zeros are the kernel's `sigaction` for the default.
    unsafe { call(RT_SIGACTION, [signal, action.as_ptr() as usize, 0, 8]) };
}

/// Runs `body` in a child that shares this memory, and returns its pid once it has exited or
/// started a program. If `body` returns, the child exits with status 0 for `Some`, else 1.
///
/// # Safety
/// Every signal must be blocked, since a handler would run on this thread's stack and TLS.
pub unsafe fn vfork(exit_signal: usize, mut body: &mut dyn FnMut() -> Option<()>) -> Option<usize> {
    const CLONE_VM_VFORK: usize = 0x4100;
    extern "C" fn enter(body: &mut &mut dyn FnMut() -> Option<()>) -> usize {
        body().is_none().into()
    }
    let pid: isize;
    // SAFETY: this thread sleeps while the child runs, and the child uses only the stack below this
    // frame and never leaves the block.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, rdx",
            "call {enter}",
            "mov edi, eax",
            "mov eax, {exit}",
            "syscall",
            "2:",
            enter = sym enter, exit = const EXIT,
            inlateout("rax") CLONE => pid, in("rdi") CLONE_VM_VFORK | exit_signal,
            in("rsi") 0usize, in("rdx") &raw mut body, clobber_abi("C"),
        );
    }
    usize::try_from(pid).ok()
}

/// Returns only if it fails.
///
/// # Safety
/// Both vectors must hold C strings and end in null.
pub unsafe fn execute(path: &CStr, arguments: &[*const c_char], environment: crate::Strings) {
    // SAFETY: the caller vouches for the vectors.
    unsafe { call(EXECVE, [path.as_ptr() as _, arguments.as_ptr() as _, environment as _]) };
}

/// Waits for a child, whatever its exit signal, and gives its wait status.
pub fn reap(pid: usize) -> Option<u32> {
    const WALL: usize = 0x4000_0000;
    let mut status = 0u32;
    // SAFETY: the pointer leads to an integer.
    unsafe { call(WAIT4, [pid, &raw mut status as usize, WALL]) }.map(|_| status)
}

/// Prints one line and ends the program.
pub fn stop(parts: &[&[u8]]) -> ! {
    let mut line = [b'\n'; 2048];
    let text = b"bulkhead: ".iter().chain(parts.iter().copied().flatten());
    let mut len = 1;
    for (slot, &byte) in line[..2047].iter_mut().zip(text) {
        *slot = if byte.is_ascii_control() { b'?' } else { byte };
        len += 1;
    }
    // A closed pipe must not turn the refusal into a signal.
    set_signal_mask(u64::MAX);
    // SAFETY: the kernel reads within the line.
    unsafe { call(WRITE, [2, line.as_ptr() as usize, len]) };
    end()
}

/// Ends the program as a refusal.
pub fn end() -> ! {
    loop {
        // SAFETY: the call takes no pointer.
        unsafe { call(EXIT_GROUP, [REFUSED as usize]) };
    }
}
