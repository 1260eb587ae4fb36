//! The ways in which a stay in a window can end badly.

use crate::backtrace::Frame;
use crate::sandbox::Sandbox;
use crate::window::copy::Unreachable;
use bulkhead_abi::event::{self, Action, Place, Reason};
use bulkhead_abi::layout::{PAGE, WIDE_POINTER_TRAP, WINDOW_SIZE};

pub const WILD_BRANCH: Failure =
    &Cause::Fault(Reason::Branch, "a jump to an address that holds none of its code");
pub const DEADLINE: Failure = &Cause::Fault(Reason::Deadline, "it missed its deadline");

/// One word, so that results stay in registers on the way through a gate.
pub type Failure = &'static Cause;

#[derive(Debug)]
pub enum Cause {
    Fault(Reason, &'static str),
    /// A fault in a reply.
    Lie(&'static str),
    /// The compartment was rewound under this call, for another's fault.
    Rewound,
    /// The call names an object that is unknown, or older than the last rewind.
    Stale,
    /// The call was not made, because this does not fit in the compartment.
    NoRoom(&'static str),
}

impl Cause {
    /// Whether the library is to blame, so that its state must go.
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Fault(..) | Self::Lie(_))
    }

    pub fn explain(&self) -> (Reason, &'static str) {
        match *self {
            Self::Fault(reason, detail) => (reason, detail),
            Self::Lie(detail) => (Reason::InvalidReply, detail),
            Self::NoRoom(_) => {
                (Reason::InvalidLoan, "what it lends does not fit in the compartment")
            }
            Self::Rewound | Self::Stale => {
                (Reason::InvalidLoan, "its object is unknown, or was lost to an earlier fault")
            }
        }
    }

    /// Describes it for the log, before a rewind wipes the stack. `frame` is where the library was,
    /// or the default one if it was not running.
    pub fn describe<'a>(
        &self,
        sandbox: &Sandbox,
        call: &Site<'a>,
        frame: Frame,
    ) -> event::Fault<'a> {
        let place = |address: u32| {
            let module = sandbox
                .code
                .module_at(address)
                .filter(|module| module.text().contains(&address))?;
            Some(Place { library: module.name, offset: address - module.bias })
        };
        let in_library = |place: &Place| place.library == call.library;
        let frames = frame.unwind(sandbox);
        let own = frames
            .filter_map(|frame| place(frame.pc))
            .find(in_library)
            .or_else(|| place(call.entry));
        let (reason, detail) = self.explain();
        event::Fault {
            compartment: call.compartment,
            reason,
            detail,
            function: call.function,
            library: call.library,
            offset: own.map_or(0, |place| place.offset),
            inside: place(frame.pc).filter(|place| !in_library(place)),
            action: call.on_fault,
        }
    }
}

impl From<Unreachable> for Failure {
    #[inline]
    fn from(side: Unreachable) -> Self {
        match side {
            Unreachable::Window => &Cause::Lie("it pointed to memory that it does not have"),
            Unreachable::Host => {
                &Cause::Fault(Reason::InvalidLoan, "the program lent memory that it cannot reach")
            }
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

    /// It writes nothing, since the window may have been rewound since the trap.
    pub fn frame(self, sandbox: &Sandbox) -> Frame {
        let Self { code_offset, stack_pointer, frame_pointer, .. } = self;
        let copy = sandbox.code.copied_from(code_offset);
        let pc = copy.map(|it| it.address).or_else(|| sandbox.code.stock_address(code_offset));
        let return_address = copy.map(|it| it.return_address);
        Frame { pc: pc.unwrap_or(0), stack_pointer, frame_pointer, return_address }
    }

    pub fn diagnose(self, sandbox: &Sandbox) -> Failure {
        let stack_pointer = self.stack_pointer;
        let pc = sandbox.code.stock_address(self.code_offset);
        let in_table = self.address.wrapping_sub(sandbox.code.table_base()) < 4 * WINDOW_SIZE;
        let near_stack = self.address.abs_diff(sandbox.window.base() + u64::from(stack_pointer))
            < 16 * u64::from(PAGE);
        let stack_ends =
            || sandbox.window.read::<u8>(stack_pointer.saturating_sub(PAGE).into()).is_err();
        match self.signal {
            0 => DEADLINE,
            libc::SIGILL => &Cause::Fault(
                Reason::Instruction,
                "an invalid instruction, or one that cannot be confined",
            ),
            libc::SIGFPE => &Cause::Fault(Reason::Arithmetic, "an arithmetic exception"),
            _ if in_table || pc.is_none() => WILD_BRANCH,
            _ if self.address == sandbox.window.base() + u64::from(WIDE_POINTER_TRAP) => {
                &Cause::Fault(Reason::Memory, "an access through a pointer that was not lent to it")
            }
            _ if near_stack && stack_ends() => {
                &Cause::Fault(Reason::StackOverflow, "its stack overflowed")
            }
            _ => &Cause::Fault(Reason::Memory, "an access to memory that it does not have"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::window::memory::READ_WRITE;
    use crate::window::translation::Translation;
    use bulkhead_abi::image::{self, Origin};

    #[test]
    fn a_copy_is_unwound_without_a_write_to_the_window() {
        const BIAS: u32 = 0x10_0000;
        const STACK: u32 = 0x20_0000;
        crate::signal::engage();
        let sandbox = Sandbox::new(None).unwrap();
        sandbox.memory().map(&sandbox.window, STACK..STACK + PAGE, READ_WRITE, None).unwrap();
        let mut bytes = image::build(0x1000..0x2000, 0x2000, &[], [(0x1000, 0)]);
        let origin = Origin { offset: 0, address: 0x1100, return_address: 0x1005 };
        image::add_origins(&mut bytes, [origin]);
        sandbox.code.attach("copy", &Translation::from_bytes(&bytes, "").unwrap(), BIAS).unwrap();

        let trap = Trap { code_offset: BIAS + 0x2000, stack_pointer: STACK + 8, ..Trap::NONE };
        let frames = trap.frame(&sandbox).unwind(&sandbox);
        let frames: Vec<_> = frames.map(|it| (it.pc - BIAS, it.stack_pointer - STACK)).collect();
        assert_eq!(sandbox.window.read::<u64>(STACK.into()).ok(), Some(0));
        assert_eq!(frames, [(0x1100, 8), (0x1004, 8)]);
    }
}
