//! Layouts and tables that Bulkhead's parts agree on. Nothing here does I/O.

#![forbid(unsafe_code)]

pub mod contract;
pub mod description;
pub mod event;
pub mod image;
pub mod layout;
pub mod plan;
pub mod resident;
pub mod session;
pub mod slot;

/// The exit status when Bulkhead refuses to start a program, as `env` and `timeout` use it.
pub const REFUSED: i32 = 125;
