//! One module for each subcommand.

pub mod exec;
pub mod run;
pub mod stand_in;
pub mod verify;
