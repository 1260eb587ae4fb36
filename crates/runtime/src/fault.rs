//! The ways in which a stay in a window can end badly.

use crate::backtrace::Frame;
use crate::cpu::Cpu;
use crate::sandbox::Sandbox;
use crate::window::copy::Unreachable;
use bulkhead_abi::event::{self, Action, Place, Reason};
use bulkhead_abi::layout::{PAGE, WINDOW_SIZE};

const WILD_BRANCH: &str = "a jump to an address that holds none of its code";

#[derive(Clone, Copy, Debug)]
pub enum Failure {
    Fault(Fault),
    /// The compartment was rewound under this call, for another's fault.
    Rewound,
    /// The call names an object that is unknown, or older than the last rewind.
    Stale,
    /// The call was not made, because this does not fit in the compartment.
    NoRoom(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub reason: Reason,
    pub detail: &'static str,
    /// Where the library was, if it was running.
    pub frame: Option<Frame>,
}

/// What the signal handler saw when translated code faulted or was interrupted.
#[derive(Clone, Copy)]
pub struct Trap {
    /// Zero if it was not a fault.
    pub signal: i32,
    /// An offset in the code region, or zero if the thread was in the switch.
    pub code_offset: u32,
    pub stack_pointer: u32,
    pub frame_pointer: u32,
    pub address: u64,
}

impl Trap {
    pub const NONE: Self =
        Self { signal: 0, code_offset: 0, stack_pointer: 0, frame_pointer: 0, address: 0 };

    pub fn to_fault(self, sandbox: &Sandbox) -> Fault {
        let pc = sandbox.code.stock_address(self.code_offset);
        let in_table = self.address.wrapping_sub(sandbox.code.table_base()) < 4 * WINDOW_SIZE;
        let stack = sandbox.window.base() + u64::from(self.stack_pointer);
        let (reason, detail) = match self.signal {
            0 => (Reason::Deadline, "it missed its deadline"),
            libc::SIGILL => {
                (Reason::Instruction, "an invalid instruction, or one that cannot be confined")
            }
            libc::SIGFPE => (Reason::Arithmetic, "an arithmetic exception"),
            _ if in_table || pc.is_none() => (Reason::Branch, WILD_BRANCH),
            _ if self.address.abs_diff(stack) < 16 * u64::from(PAGE)
                && self.near_stack_limit(sandbox) =>
            {
                (Reason::StackOverflow, "its stack overflowed")
            }
            _ => (Reason::Memory, "an access to memory that it does not have"),
        };
        let Self { stack_pointer, frame_pointer, .. } = self;
        Fault {
            reason,
            detail,
            frame: Some(Frame { pc: pc.unwrap_or(0), stack_pointer, frame_pointer }),
        }
    }

    fn near_stack_limit(self, sandbox: &Sandbox) -> bool {
        sandbox.window.read::<u8>(self.stack_pointer.saturating_sub(PAGE).into()).is_err()
    }
}

impl Fault {
    pub const fn new(reason: Reason, detail: &'static str) -> Self {
        Self { reason, detail, frame: None }
    }

    pub fn at_syscall(cpu: &Cpu, reason: Reason, detail: &'static str) -> Self {
        Self {
            reason,
            detail,
            frame: Some(cpu.frame((cpu.registers.rcx as u32).saturating_sub(2))),
        }
    }

    pub fn wild_branch(cpu: &Cpu) -> Self {
        Self { reason: Reason::Branch, detail: WILD_BRANCH, frame: Some(cpu.frame(0)) }
    }

    /// Describes the fault for the log, before a rewind wipes the stack.
    pub fn describe<'a>(&self, sandbox: &Sandbox, call: &Site<'a>) -> event::Fault<'a> {
        let place = |address: u32| {
            let module = sandbox
                .code
                .module_at(address)
                .filter(|module| module.text().contains(&address))?;
            Some(Place { library: module.name, offset: address - module.bias })
        };
        let in_library = |place: &Place| place.library == call.library;
        let at = self.frame.and_then(|frame| place(frame.pc));
        let frames = self.frame.into_iter().flat_map(|frame| frame.unwind(sandbox));
        let own = frames
            .filter_map(|frame| place(frame.pc))
            .find(in_library)
            .or_else(|| place(call.entry));
        event::Fault {
            compartment: call.compartment,
            reason: self.reason,
            detail: self.detail,
            function: call.function,
            library: call.library,
            offset: own.map_or(0, |place| place.offset),
            inside: at.filter(|place| !in_library(place)),
            action: call.on_fault,
        }
    }
}

/// The call that a thread is making, for reports.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub compartment: &'a str,
    pub library: &'a str,
    pub function: &'a str,
    /// The function's address.
    pub entry: u32,
    pub on_fault: Action,
}

impl Failure {
    pub const fn invalid_reply(detail: &'static str) -> Self {
        Self::Fault(Fault::new(Reason::InvalidReply, detail))
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Unreachable> for Failure {
    fn from(side: Unreachable) -> Self {
        match side {
            Unreachable::Window => {
                Self::invalid_reply("it pointed to memory that it does not have")
            }
            Unreachable::Host => {
                Fault::new(Reason::InvalidLoan, "the program lent memory that it cannot reach")
                    .into()
            }
        }
    }
}
