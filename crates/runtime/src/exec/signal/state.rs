//! A thread's whole state, as signal frames hold it.

use crate::cpu::Registers;
use crate::exec::task::Task;
use crate::switch::{SAVED_COMPONENTS, SavedState};
use libc::{REG_EFL, REG_RIP};

/// A frame's general registers, up to `rip` and the flags.
pub type General = [u64; REG_EFL as usize + 1];

pub const VECTORS_LEN: usize = size_of::<SavedState>();
const MXCSR: usize = 24;
/// `xsave` leaves these bytes to software, and then comes its header.
const SPARE: usize = 464;
const HEADER: usize = 512;
const HEADER_END: usize = 576;

/// An `xsave` area that `xrstor` accepts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Vectors([u8; VECTORS_LEN]);

impl Vectors {
    /// As a new program or a handler finds them.
    pub fn initial() -> Self {
        let mut bytes = [0; VECTORS_LEN];
        bytes[..2].copy_from_slice(&0x37f_u16.to_le_bytes());
        bytes[MXCSR..MXCSR + 4].copy_from_slice(&0x1f80_u32.to_le_bytes());
        Self(bytes)
    }

    /// Clears whatever would make `xrstor` fault.
    pub fn checked(mut bytes: [u8; VECTORS_LEN]) -> Self {
        // SAFETY: `machine::probe` found XSAVE.
        let enabled = unsafe { std::arch::x86_64::_xgetbv(0) } as u8;
        let components = bytes[HEADER] & enabled & SAVED_COMPONENTS as u8;
        bytes[SPARE..HEADER_END].fill(0);
        bytes[HEADER] = components;
        bytes[MXCSR + 2..MXCSR + 4].fill(0);
        Self(bytes)
    }

    pub fn bytes(&self) -> &[u8; VECTORS_LEN] {
        &self.0
    }
}

/// Any values are safe to enter with: the switch confines `rsp` and the flags, and `pc` is looked up.
#[derive(Clone, Copy)]
pub struct State {
    pub registers: Registers,
    pub pc: u32,
    pub flags: u64,
    pub vectors: Vectors,
}

impl State {
    pub fn new(registers: Registers, pc: u32) -> Self {
        Self { registers, pc, flags: 0, vectors: Vectors::initial() }
    }

    pub fn from_general(general: &General, vectors: Vectors) -> Self {
        let [r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, ..] =
            *general;
        let registers = Registers {
            rax,
            rcx,
            rdx,
            rbx,
            rsp,
            rbp,
            rsi,
            rdi,
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
        };
        let (pc, flags) = (general[REG_RIP as usize] as u32, general[REG_EFL as usize]);
        Self { registers, pc, flags, vectors }
    }

    pub fn general(&self) -> General {
        let Registers {
            rax,
            rcx,
            rdx,
            rbx,
            rbp,
            rsi,
            rdi,
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
            ..
        } = self.registers;
        let (rsp, rip) = (self.registers.stack_pointer().into(), self.pc.into());
        [
            r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip,
            self.flags,
        ]
    }
}

impl Task {
    pub(in crate::exec) fn state(&self) -> State {
        // SAFETY: `load` filled the whole area when the task was made.
        let vectors =
            Vectors::checked(unsafe { self.cpu.saved.as_ptr().cast::<[u8; VECTORS_LEN]>().read() });
        State { registers: self.cpu.registers, pc: self.pc, flags: self.cpu.flags, vectors }
    }

    pub(in crate::exec) fn load(&mut self, state: &State) {
        (self.cpu.registers, self.pc, self.cpu.flags) = (state.registers, state.pc, state.flags);
        // SAFETY: the area has that size.
        unsafe { self.cpu.saved.as_mut_ptr().cast::<[u8; VECTORS_LEN]>().write(state.vectors.0) };
    }
}
