//! What the runtime reports. Each event is one line of the log.

use serde::Serialize;
use std::fmt::{self, Display, Formatter};

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    /// A compartment has loaded a library.
    Start {
        compartment: &'a str,
        library: &'a str,
        path: &'a str,
        level: &'a str,
    },
    Fault(Fault<'a>),
    /// The broker refused a system call, or the gate a call whose buffers do not fit.
    Denied {
        compartment: &'a str,
        function: &'a str,
        request: &'a str,
        /// Text that the library chose.
        #[serde(skip_serializing_if = "Option::is_none")]
        path: Option<&'a str>,
        /// The flag that would allow it, given `path`.
        #[serde(skip_serializing_if = "Option::is_none")]
        allow: Option<&'a str>,
    },
    /// A child is about to run a program that the loader will not protect.
    Uncovered {
        compartment: &'a str,
        program: &'a str,
        reason: &'a str,
    },
    Exit {
        compartment: &'a str,
        calls: u64,
        faults: u64,
    },
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Fault<'a> {
    pub compartment: &'a str,
    pub reason: Reason,
    /// What happened, in words. It holds no bytes that the library chose.
    pub detail: &'a str,
    /// The function that the program called.
    pub function: &'a str,
    pub library: &'a str,
    /// The address in `library`, as `objdump` and `addr2line` count it: the faulting instruction,
    /// else the call that led to it, else the start of `function`.
    pub offset: u32,
    /// The file and address of the faulting instruction, when it is not in `library`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inside: Option<Place<'a>>,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Place<'a> {
    pub library: &'a str,
    pub offset: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// A load or store that hit no accessible page.
    Memory,
    StackOverflow,
    /// A jump, call or return to an address that starts no instruction of the library.
    Branch,
    /// An instruction that is invalid, or that could not be confined.
    Instruction,
    Arithmetic,
    Abort,
    Exit,
    Deadline,
    /// A write past the end of a lent buffer.
    Overrun,
    /// A reply that the contract does not allow.
    InvalidReply,
    /// The program lent memory that it cannot itself reach.
    InvalidLoan,
    /// A signal handler jumped out of a running call.
    Abandoned,
    /// A call to a function that the contract lacks.
    NoContract,
}

/// What became of the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// It returned the contract's failure value, and the compartment was rewound.
    Failed,
    /// It has no failure value, so the program stops.
    Stopped,
}

/// One line for people. Names and paths are escaped, since a library can choose them.
impl Display for Event<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let text = str::escape_debug;
        match *self {
            Self::Start { compartment, path, level, .. } => {
                write!(out, "{} is {level} in compartment {}", text(path), text(compartment))
            }
            Self::Fault(fault) => fault.fmt(out),
            Self::Denied { compartment, request, path, .. } => {
                write!(out, "compartment {} was denied {request}", text(compartment))?;
                path.map_or(Ok(()), |path| write!(out, " of {}", text(path)))
            }
            Self::Uncovered { program, reason, .. } => {
                write!(out, "{} runs with no isolation: {reason}", text(program))
            }
            Self::Exit { compartment, calls, faults } => {
                write!(out, "compartment {}: {calls} calls, {faults} faults", text(compartment))
            }
        }
    }
}

impl Display for Fault<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let [compartment, function, library] =
            [self.compartment, self.function, self.library].map(str::escape_debug);
        write!(
            out,
            "fault in compartment {compartment}: {function} at {library}+{:#x}",
            self.offset
        )?;
        if let Some(Place { library, offset }) = self.inside {
            write!(out, " (inside {}+{offset:#x})", library.escape_debug())?;
        }
        let action = match self.action {
            Action::Failed => "the call fails and the compartment is rewound",
            Action::Stopped => "there is no way to report failure, so the program stops",
        };
        write!(out, ": {}; {action}", self.detail)
    }
}
