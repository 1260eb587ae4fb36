//! The program's threads. Each is a thread of the host's, and goes by that thread's id.

use super::signal::{self, State};
use super::task::{Next, Task};
use crate::broker::Argument::{At, Bytes, Fixed, Value};
use crate::broker::{Request, Served, deny, fail};
use crate::sys;
use crate::window::Window;
use libc::{CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_PARENT_SETTID, CLONE_SETTLS};
use std::sync::mpsc;

/// The translator runs on it when the thread loads a library.
const HOST_STACK_SIZE: usize = 2 << 20;
const SHARED: i32 =
    libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
const OPTIONAL: i32 = CLONE_SETTLS
    | CLONE_PARENT_SETTID
    | CLONE_CHILD_SETTID
    | CLONE_CHILD_CLEARTID
    | libc::CLONE_SYSVSEM
    | libc::CLONE_DETACHED;
const ARCH_GET_FS: u64 = 0x1003;
/// The kernel's limit, which also ends a list that loops.
const MAX_ROBUST_LOCKS: usize = 2048;

impl Task {
    pub(super) fn serve_threads(&mut self, request: &Request) -> Option<Next> {
        let [a, b, ..] = request.arguments;
        Some(Next::Reply(match request.number {
            libc::SYS_futex => futex(request),
            libc::SYS_clone => self.spawn(request),
            libc::SYS_gettid => Ok(sys::thread_id() as u64),
            libc::SYS_set_tid_address => {
                self.exit_word = a;
                Ok(sys::thread_id() as u64)
            }
            libc::SYS_set_robust_list => {
                self.robust_list = a;
                Ok(0)
            }
            libc::SYS_arch_prctl if a == ARCH_GET_FS => {
                let written = request.sandbox.window.write(b, u64::from(self.cpu.thread));
                written.map(|()| 0).map_err(Into::into)
            }
            libc::SYS_exit => match signal::block_all() {
                Ok(_) if sys::thread_id() as u32 == self.process.id => {
                    self.release_waiters();
                    end_thread(a)
                }
                Ok(_) => return Some(Next::End),
                Err(errno) => Err(errno.into()),
            },
            libc::SYS_exit_group => {
                if a as u8 != 0 {
                    self.process.reports.explain();
                }
                // SAFETY: it takes no pointer. Other threads are running, so no destructor may.
                unsafe { libc::_exit(a as i32) }
            }
            _ => return None,
        }))
    }

    fn spawn(&mut self, request: &Request) -> Served {
        let [flags, stack, parents_word, own_word, thread, _] = request.arguments;
        if flags as i32 & !OPTIONAL != SHARED {
            return deny(libc::EPERM);
        }
        let given = |flag: i32, value: u64| (flags as i32 & flag != 0).then_some(value);
        let mut state: State = self.state();
        state.pc = state.registers.rcx as u32;
        (state.registers.rax, state.registers.rsp) = (0, stack);
        let thread = given(CLONE_SETTLS, thread).map_or(self.cpu.thread, |thread| thread as u32);
        let mut child = Task::new(self.process, state, thread, self.signals.mask());
        child.exit_word = given(CLONE_CHILD_CLEARTID, own_word).unwrap_or(0);
        let words = [given(CLONE_PARENT_SETTID, parents_word), given(CLONE_CHILD_SETTID, own_word)];

        // The new thread inherits this mask, and so takes no signal until it is ready.
        signal::block_all()?;
        let (process, (sender, receiver)) = (self.process, mpsc::sync_channel(1));
        let start = move || {
            child.run(|| {
                let id = sys::thread_id() as u32;
                for word in words.into_iter().flatten() {
                    // The kernel ignores a bad pointer too.
                    let _ = process.sandbox.window.write(word, id);
                }
                process.actions.reclaim_from_libc();
                let _ = sender.send(id);
            })
        };
        let spawned = std::thread::Builder::new().stack_size(HOST_STACK_SIZE).spawn(start);
        let id = spawned.ok().and_then(|_| receiver.recv().ok());
        self.apply_mask();
        id.map_or(fail(libc::EAGAIN), |id| Ok(id.into()))
    }

    /// Does what the kernel does for a thread that has ended.
    pub(super) fn release_waiters(&self) {
        let window = &self.process.sandbox.window;
        if self.robust_list != 0 {
            release_robust_locks(window, self.robust_list);
        }
        if self.exit_word != 0 && window.write(self.exit_word, 0_u32).is_ok() {
            wake(window, self.exit_word);
        }
    }
}

/// Ends the calling thread alone. Returning from the first one would end the process.
pub fn end_thread(status: u64) -> ! {
    loop {
        // SAFETY: it takes no pointer, and no other thread borrows from this one.
        let _ = unsafe { sys::call(libc::SYS_exit, &[status]) };
    }
}

fn release_robust_locks(window: &Window, head: u64) -> Option<()> {
    let [mut entry, offset, _]: [u64; 3] = window.read(head).ok()?;
    for _ in 0..MAX_ROBUST_LOCKS {
        // The lowest bit marks a lock with priority inheritance.
        entry &= !1;
        if entry == head {
            break;
        }
        let (word, next) = (entry.wrapping_add(offset), window.read(entry).ok()?);
        if window.read::<u32>(word).ok()? & libc::FUTEX_TID_MASK == sys::thread_id() as u32 {
            // A waiter may be setting its bit just now, so it is set here in any case.
            window.write(word, libc::FUTEX_OWNER_DIED | libc::FUTEX_WAITERS).ok()?;
            wake(window, word);
        }
        entry = next;
    }
    Some(())
}

fn wake(window: &Window, word: u64) {
    let operation = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as u64;
    if let Ok(word) = window.locate(word, 4) {
        // SAFETY: waking touches no memory.
        let _ = unsafe { sys::call(libc::SYS_futex, &[word, operation, 1]) };
    }
}

/// Every futex is private, so that it can meet none of another process.
fn futex(request: &Request) -> Served {
    let [word, operation, _, _, other, _] = request.arguments;
    let (fourth, fifth) = match operation as i32 & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => (Bytes(16), Fixed(0)),
        libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => (Bytes(16), Fixed(0)),
        libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => (Fixed(0), Fixed(0)),
        libc::FUTEX_UNLOCK_PI | libc::FUTEX_TRYLOCK_PI => (Fixed(0), Fixed(0)),
        libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE | libc::FUTEX_WAKE_OP => {
            (Value, At(other, 4))
        }
        _ => return fail(libc::ENOSYS),
    };
    let operation = Fixed(operation | libc::FUTEX_PRIVATE_FLAG as u64);
    Ok(request.wait_for(libc::SYS_futex, &[At(word, 4), operation, Value, fourth, fifth, Value])?)
}
