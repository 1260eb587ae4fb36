//! The bulkhead command.
