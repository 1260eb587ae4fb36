//! The library that is preloaded into protected programs.
