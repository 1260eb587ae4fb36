//! Keeps translations and stand-ins on disk.
