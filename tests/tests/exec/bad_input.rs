//! What cannot be run gets a cause and a next step.

use crate::{c_program, plugin};
use bulkhead_tests::{Outcome, REFUSED, Run};
use std::fs;
use std::os::unix::fs::symlink;

#[track_caller]
fn says(outcome: &Outcome, cause: &str, next_step: &str) {
    assert!(outcome.stderr.contains(cause) && outcome.stderr.contains(next_step), "{outcome}");
}

#[track_caller]
fn refused(outcome: Outcome, cause: &str, next_step: &str) {
    assert_eq!(outcome.code(), Some(REFUSED), "{outcome}");
    says(&outcome, cause, next_step);
}

#[test]
fn grants_and_logs_that_cannot_be() {
    for (options, cause, next_step) in [
        (["--read", "none"], "No such file", "Check the path"),
        (["--write", "none/file"], "does not exist", "Create"),
        (["--write", "/"], "change the cache", "Grant a narrower path"),
        (["--read", "/dev/fd/99"], "is not open", "Redirect"),
        (["--log", "none/log"], "cannot write the log", "Give --log"),
    ] {
        refused(Run::whole(&options).output("true", &[]), cause, next_step);
    }
    let run = Run::whole(&["--write", "link"]);
    symlink(bulkhead_tests::cache().join("image-new"), run.path("link")).unwrap();
    refused(run.output("true", &[]), "change the cache", "BULKHEAD_CACHE");
}

#[test]
fn programs_that_cannot_be_confined() {
    let run = Run::whole(&[]);
    let install = |mode, bytes: &[u8]| {
        let paths = [run.write("draft", bytes), run.path("program")];
        let [from, to] = paths.each_ref().map(|path| path.to_str().unwrap());
        Run::native().output("install", &["-m", mode, from, to]).success();
        run.output(to, &[])
    };
    let mut bytes = fs::read("/bin/true").unwrap();
    refused(install("4755", &bytes), "is setuid", "Run a plain copy");
    bytes[18] = 183;
    refused(install("755", &bytes), "supports only x86-64", "Use an x86-64 build");

    for (address, cause) in [("0x10000", "below 1 MiB"), ("0x200000000", "2 GiB")] {
        let place = format!("-Wl,-Ttext-segment={address}");
        let flags = ["-nostdlib", "-static", "-fPIE", "-Wl,-eanswer", &place];
        refused(run.output(c_program("gcc", "plugin.c", &flags), &[]), cause, "PIE");
    }
}

#[test]
fn trouble_while_running_is_explained_if_the_program_fails() {
    let (run, program) = (Run::whole(&[]), c_program("gcc", "confined.c", &[]));
    let outcome = run.output(&program, &["too_much_memory"]);
    assert_eq!(outcome.code(), Some(libc::ENOMEM));
    says(&outcome, "5120 MiB", "less memory");

    let outcome = run.output(&program, &["high_addresses"]);
    assert_eq!(outcome.code(), Some(libc::ENOMEM));
    says(&outcome, "must fit in 4 GiB", "run it natively");

    let outcome = run.output(&program, &["unconfinable"]);
    assert_eq!(outcome.signal(), Some(libc::SIGILL));
    says(&outcome, "confined+0x", "run it natively");
}

#[test]
fn a_library_that_cannot_be_translated_fails_to_load() {
    // Its first segment now has over 2 GiB of memory.
    let mut bytes = fs::read(plugin()).unwrap();
    bytes[64 + 40 + 3] = 0x90;
    let run = Run::whole(&["--read", "."]);
    run.write("libhuge.so", bytes);
    let outcome = run.output(c_program("gcc", "plugins.c", &[]), &["once", "./libhuge.so"]);
    assert_eq!(outcome.code(), Some(1), "{outcome}");
    says(&outcome, "cannot load", "libhuge.so");
}
