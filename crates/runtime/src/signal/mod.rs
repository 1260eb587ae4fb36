//! Signals: the runtime's own faults, and the host's handlers.
//!
//! Once a compartment exists, every handler is wrapped. The wrapper takes the signal on a stack
//! that no library can reach, keeps what belongs to the runtime, and moves the rest to the stack
//! on which the host expects it. The functions here stand in for libc's, which a preloaded library
//! interposes. Nothing in this module locks or allocates.

pub(crate) mod action;
pub(crate) mod claim;
mod deliver;
pub(crate) mod mask;
pub(crate) mod notice;
pub(crate) mod stack;

pub use action::{engage, is_engaged, sigaction, wrap};
pub use mask::sigmask;
pub use stack::sigaltstack;
