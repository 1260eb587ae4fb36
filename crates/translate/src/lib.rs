//! Rewrites x86-64 code to stay inside a window.
