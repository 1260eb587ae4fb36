//! A thread's two alternate signal stacks: the runtime's, which the kernel knows, and the one that
//! the program believes it has.

use crate::sys::{self, Errno, address};
use crate::thread;
use bulkhead_abi::layout::PAGE;
use std::cell::Cell;

const PRIVATE_SIZE: u64 = 64 << 10;
const SS_AUTODISARM: i32 = 1 << 31;

/// A stack of size zero is disabled.
#[derive(Clone, Copy, Default)]
pub struct Stack {
    pub start: u64,
    pub size: u64,
}

impl Stack {
    pub fn holds(self, stack_pointer: u64) -> bool {
        stack_pointer > self.start && stack_pointer - self.start <= self.size
    }

    pub fn from_kernel(stack: &libc::stack_t) -> Self {
        let enabled = stack.ss_flags & libc::SS_DISABLE == 0;
        if enabled {
            Self { start: stack.ss_sp as u64, size: stack.ss_size as u64 }
        } else {
            Self::default()
        }
    }

    pub fn to_kernel(self) -> libc::stack_t {
        let ss_flags = if self.size == 0 { libc::SS_DISABLE } else { 0 };
        libc::stack_t { ss_sp: self.start as _, ss_flags, ss_size: self.size as usize }
    }

    /// Gives the stack to the kernel, and returns the one that it had.
    fn install(self) -> sys::Result<Self> {
        let (new, mut old) = (self.to_kernel(), self.to_kernel());
        let result: i64;
        // The kernel refuses while `rsp` is on the old stack, as in the program's own handler.
        // Signals are blocked, so the stack pointer can be null for one instruction.
        let blocked = super::mask::replace(!0);
        // SAFETY: both pointers are to a `stack_t`, and `rsp` is put back before anything uses it.
        unsafe {
            std::arch::asm!("xchg rsp, rdx", "syscall", "xchg rsp, rdx",
                inlateout("rax") libc::SYS_sigaltstack => result,
                in("rdi") address(&new), in("rsi") address(&raw mut old), inout("rdx") 0_u64 => _,
                lateout("rcx") _, lateout("r11") _);
        }
        super::mask::replace(blocked);
        if result == 0 { Ok(Self::from_kernel(&old)) } else { Err(Errno(-result as i32)) }
    }
}

pub struct Stacks {
    pub private: Cell<Stack>,
    /// Meaningful only beside a private one. Until then the kernel holds the program's.
    pub hosts: Cell<Stack>,
}

impl Stacks {
    pub fn has_private(&self) -> bool {
        self.private.get().size != 0
    }

    pub fn install_private(&self) -> sys::Result<()> {
        let guard = u64::from(PAGE);
        // SAFETY: the kernel picks the place, and the second mapping is inside the first.
        let start = unsafe {
            let start = sys::map(0, guard + PRIVATE_SIZE, libc::PROT_NONE, 0, None)? + guard;
            sys::map(
                start,
                PRIVATE_SIZE,
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_FIXED,
                None,
            )?
        };
        let private = Stack { start, size: PRIVATE_SIZE };
        // No handler may run between the kernel's change and ours.
        let blocked = super::mask::replace(!0);
        let installed = private.install().map(|hosts| {
            self.hosts.set(hosts);
            self.private.set(private);
        });
        super::mask::replace(blocked);
        installed
    }

    pub fn remove_private(&self) {
        let blocked = super::mask::replace(!0);
        if self.has_private() && self.hosts.get().install().is_ok() {
            let private = self.private.take();
            // SAFETY: the kernel no longer knows the stack, and the thread is not on it.
            unsafe { sys::unmap(private.start - u64::from(PAGE), private.size + u64::from(PAGE)) };
        }
        super::mask::replace(blocked);
    }
}

/// Stands in for libc's `sigaltstack`. The error is an `errno`.
///
/// # Safety
/// As for that function.
pub unsafe fn sigaltstack(new: *const libc::stack_t, old: *mut libc::stack_t) -> Result<(), i32> {
    let stacks = &thread::current().stacks;
    if !stacks.has_private() {
        // SAFETY: the caller's arguments are passed on.
        let result = unsafe { sys::call(libc::SYS_sigaltstack, &[address(new), address(old)]) };
        return result.map(drop).map_err(|errno| errno.0);
    }
    let mut current = stacks.hosts.get().to_kernel();
    if stacks.hosts.get().holds(address(&current)) {
        current.ss_flags = libc::SS_ONSTACK;
    }
    // SAFETY: the caller vouches for the pointer.
    if let Some(new) = unsafe { new.as_ref() } {
        match new.ss_flags & !SS_AUTODISARM {
            _ if current.ss_flags == libc::SS_ONSTACK => return Err(libc::EPERM),
            0 | libc::SS_ONSTACK if new.ss_size < libc::MINSIGSTKSZ => return Err(libc::ENOMEM),
            0 | libc::SS_ONSTACK | libc::SS_DISABLE => stacks.hosts.set(Stack::from_kernel(new)),
            _ => return Err(libc::EINVAL),
        }
    }
    // SAFETY: the caller vouches for the pointer.
    if let Some(old) = unsafe { old.as_mut() } {
        *old = current;
    }
    Ok(())
}
