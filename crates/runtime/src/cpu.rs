//! The registers of one thread of library code, while it is not running.

use crate::backtrace::Frame;
use crate::switch::SavedState;

use std::mem::MaybeUninit;

/// General registers, in the order of their encoding.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Registers {
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rbx: u64,
    /// Only the low half counts. The switch adds the window's base.
    pub rsp: u64,
    pub rbp: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
}

impl Registers {
    #[inline(always)]
    pub fn arguments(&self) -> [u64; 6] {
        six(|index| word([&self.rdi, &self.rsi, &self.rdx, &self.rcx, &self.r8, &self.r9][index]))
    }

    pub fn syscall_arguments(&self) -> [u64; 6] {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9]
    }

    pub fn stack_pointer(&self) -> u32 {
        self.rsp as u32
    }
}

/// Reads a word that was only just stored. The compiler would read two at once, and the processor
/// would then have to wait for both stores to finish.
#[inline(always)]
pub fn word(place: &u64) -> u64 {
    // SAFETY: a reference is valid for reading.
    unsafe { std::ptr::read_volatile(place) }
}

/// The arguments in registers. Unlike `array::from_fn`, this is always inlined.
#[inline(always)]
pub fn six(argument: impl Fn(usize) -> u64) -> [u64; 6] {
    [argument(0), argument(1), argument(2), argument(3), argument(4), argument(5)]
}

/// Where the ABI passes an argument: in one of six integer registers, one of eight vector
/// registers, or a word on the stack, counted in that order.
#[derive(Clone, Copy)]
pub struct Position(u8);

const INTEGER_REGISTERS: u8 = 6;
const REGISTERS: u8 = INTEGER_REGISTERS + 8;

impl Position {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    #[inline]
    pub fn on_stack(self) -> Option<usize> {
        self.0.checked_sub(REGISTERS).map(usize::from)
    }
}

/// Gives each of a function's parameters its position, in turn.
#[derive(Default)]
pub struct Positions {
    integers: u8,
    floats: u8,
    stack_words: u8,
}

impl Positions {
    pub fn next(&mut self, is_float: bool) -> Position {
        let (first, used) = match is_float {
            false if self.integers < INTEGER_REGISTERS => (0, &mut self.integers),
            true if INTEGER_REGISTERS + self.floats < REGISTERS => {
                (INTEGER_REGISTERS, &mut self.floats)
            }
            _ => (REGISTERS, &mut self.stack_words),
        };
        *used += 1;
        Position(first + *used - 1)
    }

    pub fn are_all_general_registers(&self) -> bool {
        self.floats == 0 && self.stack_words == 0
    }

    pub fn stack_words(&self) -> u8 {
        self.stack_words
    }
}

#[repr(C)]
pub struct Cpu {
    pub registers: Registers,
    /// The low halves of `xmm0` to `xmm7` on the way in, and of `xmm0` on the way out.
    pub floats: [u64; 8],
    /// The library's thread pointer.
    pub thread: u32,
    /// Set by the switch on a system call, after which `flags` and `saved` hold the rest of the
    /// thread's state. Otherwise the switch clears the vector registers on the way in.
    pub(crate) has_saved_state: bool,
    pub(crate) flags: u64,
    pub(crate) saved: MaybeUninit<SavedState>,
}

impl Cpu {
    #[inline(always)]
    pub fn new(stack_pointer: u32, thread: u32) -> Self {
        Self {
            registers: Registers { rsp: stack_pointer.into(), ..Registers::default() },
            floats: [0; 8],
            thread,
            has_saved_state: false,
            flags: 0,
            saved: MaybeUninit::uninit(),
        }
    }

    /// `position` must be a register's.
    pub fn set_argument(&mut self, position: Position, bits: u64) {
        let Registers { rdi, rsi, rdx, rcx, r8, r9, .. } = &mut self.registers;
        match position.index().checked_sub(INTEGER_REGISTERS.into()) {
            None => *[rdi, rsi, rdx, rcx, r8, r9][position.index()] = bits,
            Some(index) => self.floats[index] = bits,
        }
    }

    pub fn frame(&self, pc: u32) -> Frame {
        Frame {
            pc,
            stack_pointer: self.registers.stack_pointer(),
            frame_pointer: self.registers.rbp as u32,
            return_address: None,
        }
    }

    /// Puts a system call's outcome where the kernel would, and returns the address to go on at.
    pub fn finish_syscall(&mut self, outcome: crate::sys::Result) -> u32 {
        self.registers.rax = outcome.unwrap_or_else(|errno| -i64::from(errno.0) as u64);
        self.registers.r11 = self.flags;
        self.registers.rcx as u32
    }
}
