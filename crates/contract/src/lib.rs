//! Compiles contracts to tables.
