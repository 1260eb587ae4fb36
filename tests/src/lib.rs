//! Helpers for the end-to-end tests, which drive the built `bulkhead` command. Run `make` first.
//!
//! ```no_run
//! use bulkhead_tests::{Run, fixture};
//!
//! let victim = fixture::program("victim.c", &[]);
//! let native = Run::native().faulty().output(&victim, &["uncompress", "abort"]);
//! assert_eq!(native.signal(), Some(libc::SIGABRT));
//! let sealed = Run::sealed().faulty().output(&victim, &["uncompress", "abort"]);
//! assert_eq!(sealed.success().only_fault()["reason"], "abort");
//! ```

pub mod fixture;
mod outcome;
mod run;

pub use bulkhead_bench::harness::{self, Log, Prose};
pub use outcome::Outcome;
pub use run::Run;

use std::io::Write;
use std::path::{Path, PathBuf};

pub const Z_OK: i64 = 0;
pub const Z_STREAM_ERROR: i64 = -2;
pub const Z_MEM_ERROR: i64 = -4;

/// The exit status of a refusal to start.
pub const REFUSED: i32 = 125;

/// The command that was built beside this test.
pub fn bulkhead() -> PathBuf {
    let command = profile_directory().join("bulkhead");
    assert!(command.is_file(), "{} is missing; run `make` first", command.display());
    command
}

/// The cache that the tests share, so that glibc is translated once.
pub fn cache() -> PathBuf {
    kept("cache")
}

pub fn is_root() -> bool {
    // SAFETY: geteuid has no preconditions.
    unsafe { libc::geteuid() == 0 }
}

/// Says that a test, or part of one, did not run. The test runner does not hide it.
pub fn skip(why: &str) {
    report(&format!("SKIPPED: {why}"));
}

/// Prints a line that the test runner does not hide.
pub fn report(line: &str) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// A path that outlasts the test. `make test` clears them all first.
fn kept(name: &str) -> PathBuf {
    let directory = profile_directory().join("end-to-end");
    std::fs::create_dir_all(&directory).unwrap();
    directory.join(name)
}

/// `target/release`, for a test in `target/release/deps`.
fn profile_directory() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).map(Path::to_owned).unwrap()
}
