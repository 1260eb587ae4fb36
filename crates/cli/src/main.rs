//! Rust's own start-up would ignore SIGPIPE and reopen closed standard streams, and the program
//! that `bulkhead run` becomes would inherit both. So this is C's `main`.

#![no_main]

#[unsafe(no_mangle)]
extern "C" fn main() -> ! {
    std::process::exit(bulkhead_cli::main())
}
