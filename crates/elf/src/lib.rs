//! Reads and finds libraries, and writes their stand-ins.
