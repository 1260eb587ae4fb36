//! Accepts or rejects translated code.
