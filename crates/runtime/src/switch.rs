//! The switch between host code and translated code.

use crate::cpu::{Cpu, Registers};
use crate::machine::Vectors;
use crate::sandbox::Sandbox;
use crate::window::code::Target;
use bulkhead_abi::slot;
use std::arch::{asm, global_asm};
use std::mem::{MaybeUninit, offset_of};

/// The host's stack pointer while this thread is in the switch or in translated code; else zero.
pub const HOST_STACK: u32 = slot::PRIVATE;
/// Not zero when a signal handler wants this thread out of the window.
pub const INTERRUPT: u32 = slot::PRIVATE + 8;
/// The serial number of the sandbox that the slots describe.
const SANDBOX: u32 = slot::PRIVATE + 16;
const VECTORS: u32 = slot::PRIVATE + 24;
/// The end of the slots in use.
pub const SLOTS_END: u32 = slot::PRIVATE + 32;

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
    HAS_SAVED_MXCSR = const slot::HAS_SAVED_MXCSR,
    SAVED_MXCSR = const slot::SAVED_MXCSR,
    VECTORS = const VECTORS,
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
    fn bulkhead_call_in();
    fn bulkhead_enter();
    fn bulkhead_leave_syscall();
    fn bulkhead_leave_callback();
    fn bulkhead_leave_return();
    fn bulkhead_leave_interrupted();
    fn bulkhead_x87_check();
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

/// Calls one of the two ways in, and returns the `Exit`.
macro_rules! switch {
    ($way_in:ident, $cpu:expr, $target:expr, $($operands:tt)*) => {{
        let exit: u32;
        asm!("call {}", sym $way_in, in("r10") $target.address(), in("r11") $cpu, $($operands)*,
            lateout("ecx") exit, out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"));
        std::mem::transmute::<u32, Exit>(exit)
    }};
}

/// Runs translated code from `target` until it leaves.
///
/// # Safety
/// The thread must be prepared and present (see [`crate::thread`]), and `target` must come from
/// this sandbox's code space.
#[inline(always)]
pub unsafe fn enter(sandbox: &Sandbox, cpu: &mut Cpu, target: Target) -> Exit {
    let programs_base = describe(sandbox, cpu.thread);
    let (integer, float): (u64, u64);
    // SAFETY: the slots and GS are set as the verifier assumes, and `target` is a verified entry.
    let exit = unsafe {
        switch!(bulkhead_enter, &raw mut *cpu, target, lateout("rax") integer, lateout("xmm0") float)
    };
    restore_gs_base(programs_base);
    if exit == Exit::Return {
        (cpu.registers.rax, cpu.floats[0]) = (integer, float);
    }
    exit
}

/// A function call whose arguments and result are all in general registers.
pub struct Call {
    pub arguments: [u64; 6],
    pub stack_pointer: u32,
    pub thread: u32,
}

/// A shorter `enter`, which fills in `cpu` only if the function does not return at once.
///
/// # Safety
/// As for `enter`.
#[inline(always)]
pub unsafe fn call<'a>(
    sandbox: &Sandbox,
    call: Call,
    target: Target,
    cpu: &'a mut MaybeUninit<Cpu>,
) -> Result<u64, (Exit, &'a mut Cpu)> {
    let programs_base = describe(sandbox, call.thread);
    let [a, b, c, d, e, f] = call.arguments;
    let result: u64;
    // SAFETY: as in `enter`.
    let exit = unsafe {
        switch!(bulkhead_call_in, cpu.as_mut_ptr(), target,
            in("rdi") a, in("rsi") b, in("rdx") c, in("rcx") d, in("r8") e, in("r9") f,
            inlateout("rax") u64::from(call.stack_pointer) => result)
    };
    restore_gs_base(programs_base);
    // SAFETY: the switch has just left in this way.
    if exit == Exit::Return { Ok(result) } else { Err((exit, unsafe { complete(cpu, exit) })) }
}

/// Sets the parts of `cpu` that `exit` has not.
#[cold]
unsafe fn complete(cpu: &mut MaybeUninit<Cpu>, exit: Exit) -> &mut Cpu {
    let thread = read_slot(slot::THREAD) as u32;
    if exit == Exit::Interrupted {
        return cpu.write(Cpu::new(0, thread));
    }
    let fields = cpu.as_mut_ptr();
    // SAFETY: the other two ways out store every general register but r11, and a system call also
    // stores the flags and the saved state. That leaves these.
    unsafe {
        ((*fields).registers.r11, (*fields).floats, (*fields).thread) = (0, [0; 8], thread);
        if exit == Exit::Callback {
            ((*fields).has_saved_state, (*fields).flags) = (false, 0);
        }
        cpu.assume_init_mut()
    }
}

/// Makes the slots and GS describe `sandbox`. Writing GS is slow, so it stays set between calls
/// unless the program has a use for it. Then this returns the program's value, and otherwise zero.
#[inline(always)]
fn describe(sandbox: &Sandbox, thread: u32) -> u64 {
    write_slot(slot::THREAD, thread.into());
    if read_slot(SANDBOX) == sandbox.serial && gs_base() == sandbox.window.base() {
        return 0;
    }
    describe_anew(sandbox)
}

#[cold]
fn describe_anew(sandbox: &Sandbox) -> u64 {
    let (base, last_window, old_base) = (sandbox.window.base(), read_slot(slot::WINDOW), gs_base());
    // A signal handler must not take a mixture for the last sandbox.
    write_slot(SANDBOX, 0);
    write_slot(slot::WINDOW, base);
    write_slot(slot::POINTER, base);
    write_slot(slot::TABLE, sandbox.code.table_base() / 4);
    write_slot(slot::CODE, sandbox.code.code_base());
    write_slot(slot::CANARY, sandbox.canary());
    write_slot(VECTORS, sandbox.vectors as u64);
    write_slot(SANDBOX, sandbox.serial);
    set_gs_base(base);
    if old_base == base || old_base == last_window { 0 } else { old_base }
}

#[inline(always)]
fn restore_gs_base(programs_base: u64) {
    if programs_base != 0 {
        std::hint::cold_path();
        set_gs_base(programs_base);
    }
}

/// Whether a thread whose `HOST_STACK` is set can be sent from `pc` to [`interrupt_exit`].
pub fn can_interrupt(pc: u64) -> bool {
    is_translated(pc) || (address(bulkhead_call_in)..address(bulkhead_switch_end)).contains(&pc)
}

/// Whether `pc` is in the code region that this thread last entered.
pub fn is_translated(pc: u64) -> bool {
    pc >> 32 == read_slot(slot::CODE) >> 32
}

/// Whether `pc` is where an x87 exception that the library left pending is raised.
pub fn is_x87_check(pc: u64) -> bool {
    pc == address(bulkhead_x87_check)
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
