//! The ways in which a stay in a window can end badly.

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
    /// The library's address for the instruction at fault, if there is one.
    pub pc: Option<u32>,
    pub stack_pointer: Option<u32>,
}

/// What the signal handler saw when translated code faulted or was interrupted.
#[derive(Clone, Copy)]
pub struct Trap {
    /// Zero if it was not a fault.
    pub signal: i32,
    /// An offset in the code region, or zero if the thread was in the switch.
    pub code_offset: u32,
    pub stack_pointer: u32,
    pub address: u64,
}

impl Trap {
    pub const NONE: Self = Self { signal: 0, code_offset: 0, stack_pointer: 0, address: 0 };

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
        Fault { reason, detail, pc, stack_pointer: Some(self.stack_pointer) }
    }

    fn near_stack_limit(self, sandbox: &Sandbox) -> bool {
        sandbox.window.read::<u8>(self.stack_pointer.saturating_sub(PAGE).into()).is_err()
    }
}

impl Fault {
    pub const fn new(reason: Reason, detail: &'static str) -> Self {
        Self { reason, detail, pc: None, stack_pointer: None }
    }

    pub fn at_syscall(cpu: &Cpu, reason: Reason, detail: &'static str) -> Self {
        let pc = (cpu.registers.rcx as u32).checked_sub(2);
        Self { reason, detail, pc, stack_pointer: Some(cpu.registers.stack_pointer()) }
    }

    pub fn wild_branch(cpu: &Cpu) -> Self {
        Self {
            stack_pointer: Some(cpu.registers.stack_pointer()),
            ..Self::new(Reason::Branch, WILD_BRANCH)
        }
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
        let at = self.pc.and_then(place);
        // There are no frame pointers to follow, so take the nearest word that could be a return
        // address. Less one, it is inside the call instruction.
        let caller = || {
            let words = (u64::from(self.stack_pointer?) & !7..).step_by(8).take(512);
            let words =
                words.filter_map(|at| u32::try_from(sandbox.window.read::<u64>(at).ok()?).ok());
            let returns =
                words.filter(|word| *word > PAGE && place(*word).as_ref().is_some_and(in_library));
            returns
                .filter(|word| sandbox.code.target(*word).is_some())
                .find_map(|word| place(word - 1))
        };
        let own = at.filter(in_library).or_else(caller).or_else(|| place(call.entry));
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
