//! Windows, gates, the broker and rewind. `ARCHITECTURE.md` maps the modules.
//!
//! This crate runs inside other people's processes. It prints nothing, and it treats every byte
//! of a window as hostile.

mod backtrace;
mod broker;
mod compartment;
mod cpu;
mod deadline;
mod error;
pub mod exec;
mod fault;
pub mod fork;
pub mod gate;
mod loader;
mod machine;
mod sandbox;
pub mod signal;
mod switch;
mod sys;
mod thread;
mod unwind;
mod window;

pub use compartment::{Counts, counts};
pub use error::Error;
pub use machine::check_machine;

/// Receives the runtime's events. It may be called from a signal handler.
pub type Reporter = fn(&bulkhead_abi::event::Event);
