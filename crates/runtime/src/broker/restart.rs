//! System calls that may block, and that a signal must not slip past.
//!
//! A handler that wants the thread's attention sets the `INTERRUPT` slot. If it ran between the
//! check of that slot and the call, the thread would sleep with the signal unhandled. So the
//! handler also moves a thread that is in that gap to the way out.

use crate::switch::INTERRUPT;
use crate::sys::{self, Errno};
use std::arch::global_asm;

/// The call had no effect, and is to be made again. The kernel uses this number in the same way.
pub const RESTART: Errno = Errno(512);

global_asm!(
    ".irp name, restartable, restartable_call, restartable_refusal",
    ".globl bulkhead_\\name",
    ".hidden bulkhead_\\name",
    ".endr",
    ".type bulkhead_restartable, @function",
    "bulkhead_restartable:",
    ".cfi_startproc",
    "    mov rax, rdi",
    "    mov rdi, [rsi]",
    "    mov rdx, [rsi + 16]",
    "    mov r10, [rsi + 24]",
    "    mov r8, [rsi + 32]",
    "    mov r9, [rsi + 40]",
    "    mov rsi, [rsi + 8]",
    "    cmp qword ptr fs:[{INTERRUPT}], 0",
    "    jne bulkhead_restartable_refusal",
    "bulkhead_restartable_call:",
    "    syscall",
    "    ret",
    "bulkhead_restartable_refusal:",
    "    mov rax, -{RESTART}",
    "    ret",
    ".cfi_endproc",
    ".size bulkhead_restartable, . - bulkhead_restartable",
    INTERRUPT = const INTERRUPT,
    RESTART = const RESTART.0,
);

unsafe extern "C" {
    fn bulkhead_restartable(number: i64, arguments: &[u64; 6]) -> i64;
    fn bulkhead_restartable_call();
    fn bulkhead_restartable_refusal();
}

/// # Safety
/// As for [`sys::call`].
pub unsafe fn call(number: i64, given: &[u64]) -> sys::Result {
    let mut arguments = [0; 6];
    arguments[..given.len()].copy_from_slice(given);
    // SAFETY: the caller vouches for the call.
    let result = unsafe { bulkhead_restartable(number, &arguments) };
    if (-4095..0).contains(&result) { Err(Errno(-result as i32)) } else { Ok(result as u64) }
}

/// Where a thread that a signal found at `pc` goes on. For `SA_RESTART`, the kernel has already
/// moved it back into the gap.
pub fn divert(pc: u64) -> u64 {
    let gap =
        bulkhead_restartable as *const () as u64..=bulkhead_restartable_call as *const () as u64;
    if gap.contains(&pc) { bulkhead_restartable_refusal as *const () as u64 } else { pc }
}
