//! The switch between host code and translated code.

use crate::cpu::{Cpu, Registers};
use crate::machine::Vectors;
use crate::sandbox::Sandbox;
use crate::window::code::Target;
use bulkhead_abi::slot;
use std::arch::{asm, global_asm};
use std::mem::offset_of;

/// The host's stack pointer while this thread is in the switch or in translated code; else zero.
pub const HOST_STACK: u32 = slot::PRIVATE;
/// Not zero when a signal handler wants this thread out of the window.
pub const INTERRUPT: u32 = slot::PRIVATE + 8;
/// The end of the slots in use.
pub const SLOTS_END: u32 = slot::PRIVATE + 16;

/// x87, SSE, AVX and AVX-512: all the state that verified code can reach.
pub const SAVED_COMPONENTS: u32 = 0b1110_0111;

/// An `xsave` area.
#[repr(C, align(64))]
pub struct SavedState([u8; 2752]);

/// The arithmetic flags and the direction flag.
const LIBRARY_FLAGS: u32 = 0xcd5;

/// Why translated code stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Exit {
    /// `rax` and `floats[0]` are set.
    Return,
    /// Every register is set, and `rcx` is the address to go on at.
    Syscall,
    /// The general registers are set, and `rax` is the callback's number.
    Callback,
    /// A fault, the deadline or a rewind stopped it. The registers are lost.
    Interrupted,
}

global_asm!(
    include_str!("switch.s"),
    RAX = const offset_of!(Registers, rax),
    RSP = const offset_of!(Registers, rsp),
    FLOATS = const offset_of!(Cpu, floats),
    HAS_SAVED_STATE = const offset_of!(Cpu, has_saved_state),
    FLAGS = const offset_of!(Cpu, flags),
    SAVED = const offset_of!(Cpu, saved),
    WINDOW = const slot::WINDOW,
    TARGET = const slot::TARGET,
    HOST_STACK = const HOST_STACK,
    INTERRUPT = const INTERRUPT,
    SAVED_COMPONENTS = const SAVED_COMPONENTS,
    LIBRARY_FLAGS = const LIBRARY_FLAGS,
    AVX = const Vectors::Avx as u32,
    RETURN = const Exit::Return as u32,
    SYSCALL = const Exit::Syscall as u32,
    CALLBACK = const Exit::Callback as u32,
    INTERRUPTED = const Exit::Interrupted as u32,
);

// The assembly walks the registers by their encoding.
const _: () = assert!(offset_of!(Cpu, registers) == 0 && offset_of!(Registers, r15) == 15 * 8);

unsafe extern "C" {
    fn bulkhead_enter(cpu: &mut Cpu, target: u64, vectors: Vectors) -> Exit;
    fn bulkhead_leave_syscall();
    fn bulkhead_leave_callback();
    fn bulkhead_leave_return();
    fn bulkhead_leave_interrupted();
    fn bulkhead_switch_end();
}

fn address(label: unsafe extern "C" fn()) -> u64 {
    label as usize as u64
}

/// Prepares a thread's slots, which may hold anything if its stack was another thread's.
pub fn prepare_slots() {
    (slot::WINDOW..SLOTS_END).step_by(8).for_each(|offset| write_slot(offset, 0));
    write_slot(slot::SYSCALL, address(bulkhead_leave_syscall));
    write_slot(slot::RETURN, address(bulkhead_leave_return));
    write_slot(slot::CALLBACK, address(bulkhead_leave_callback));
}

/// Runs translated code from `target` until it leaves.
///
/// # Safety
/// The thread must be prepared and present (see [`crate::thread`]), and `target` must come from
/// this sandbox's code space.
#[inline(always)]
pub unsafe fn enter(sandbox: &Sandbox, cpu: &mut Cpu, target: Target) -> Exit {
    let base = sandbox.window.base();
    let last_window = read_slot(slot::WINDOW);
    write_slot(slot::WINDOW, base);
    write_slot(slot::POINTER, base);
    write_slot(slot::TABLE, sandbox.code.table_base() / 4);
    write_slot(slot::CODE, sandbox.code.code_base());
    write_slot(slot::THREAD, cpu.thread.into());
    write_slot(slot::CANARY, sandbox.canary());

    // Writing GS is slow, so it stays set between calls unless the program has a use for it.
    let old_base = gs_base();
    if old_base != base {
        set_gs_base(base);
    }
    // SAFETY: the slots and GS are set as the verifier assumes, and `target` is a verified entry.
    let exit = unsafe { bulkhead_enter(cpu, target.address(), sandbox.vectors) };
    if old_base != base && old_base != last_window && old_base != 0 {
        set_gs_base(old_base);
    }
    exit
}

/// Whether a thread whose `HOST_STACK` is set can be sent from `pc` to [`interrupt_exit`].
pub fn can_interrupt(pc: u64) -> bool {
    is_translated(pc)
        || (bulkhead_enter as *const () as u64..address(bulkhead_switch_end)).contains(&pc)
}

/// Whether `pc` is in the code region that this thread last entered.
pub fn is_translated(pc: u64) -> bool {
    pc >> 32 == read_slot(slot::CODE) >> 32
}

pub fn interrupt_exit() -> u64 {
    address(bulkhead_leave_interrupted)
}

#[inline(always)]
pub fn read_slot(offset: u32) -> u64 {
    let value;
    // SAFETY: callers name slots, which lie inside glibc's thread block.
    unsafe {
        asm!("mov {}, fs:[{}]", out(reg) value, in(reg) u64::from(offset), options(nostack, preserves_flags))
    };
    value
}

#[inline(always)]
pub fn write_slot(offset: u32, value: u64) {
    // SAFETY: callers name slots, which `machine::probe` found to be unused padding.
    unsafe {
        asm!("mov fs:[{}], {}", in(reg) u64::from(offset), in(reg) value, options(nostack, preserves_flags))
    };
}

#[inline(always)]
pub fn gs_base() -> u64 {
    let base;
    // SAFETY: `machine::probe` found the instruction.
    unsafe { asm!("rdgsbase {}", out(reg) base, options(nostack, preserves_flags)) };
    base
}

#[inline(always)]
pub fn set_gs_base(base: u64) {
    // SAFETY: `machine::probe` found the instruction, and neither Rust nor glibc uses GS.
    unsafe { asm!("wrgsbase {}", in(reg) base, options(nostack, preserves_flags)) };
}
