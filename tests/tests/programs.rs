//! Debian's own pigz, git and python3 give the same bytes with their zlib sealed.

use bulkhead_tests::harness::git;
use bulkhead_tests::{Outcome, Prose, Run, fixture};
use std::fs;

#[track_caller]
fn same_output(launch: impl Fn(&Run) -> Outcome) -> Vec<u8> {
    let (native, sealed) = (launch(&Run::native()), launch(&Run::sealed()));
    assert!(!native.success().stdout.is_empty());
    assert!(sealed.sealed_success().stdout == native.stdout, "the output differs\n{sealed}");
    sealed.stdout
}

fn pigz(run: &Run, options: &[&str], input: &[u8]) -> Outcome {
    let input = fs::File::open(run.write("input", input)).unwrap();
    run.finish(run.command("pigz").args(["-p", "4", "--no-time"]).args(options).stdin(input))
}

fn pigz_both_ways(size: usize) {
    let text = Prose::new(1).text(size).into_bytes();
    for options in [&["-6"][..], &["-1", "--rsyncable"], &["-0"], &["--zlib", "--independent"]] {
        let packed = same_output(|run| pigz(run, options, &text));
        assert!(same_output(|run| pigz(run, &["-d"], &packed)) == text);
    }
}

#[test]
fn threaded_pigz() {
    pigz_both_ways(4 << 20);
}

#[test]
#[ignore = "slow; `make test-full` runs it"]
fn threaded_pigz_on_a_large_file() {
    pigz_both_ways(256 << 20);
}

#[test]
fn pigz_never_reports_success_after_a_fault() {
    let input = format!("!bug crash\n{}", Prose::new(1).text(1 << 20));
    let sealed = pigz(&Run::sealed().faulty(), &[], input.as_bytes());
    assert!(sealed.status.is_some_and(|status| !status.success()), "{sealed}");
    assert!(!sealed.log.events("fault").is_empty(), "{sealed}");
}

fn git(run: &Run, arguments: &[&str]) -> Outcome {
    run.finish(&mut git::command(run.launcher(), &run.path("repository"), arguments))
}

#[test]
fn git_commits_packs_and_reads_a_history() {
    same_output(|run| {
        git::generate(&run.path("repository"), 300).unwrap();
        git(run, &["reset", "--hard"]).success();
        run.write("repository/large.txt", Prose::new(2).text(3 << 20));
        let steps: [&[&str]; 4] = [
            &["add", "large.txt"],
            &["commit", "--message", "Add a large file"],
            &["-c", "pack.threads=4", "gc", "--aggressive", "--prune=now"],
            &["fsck", "--full", "--strict"],
        ];
        for step in steps {
            let outcome = git(run, step);
            outcome.success();
            if run.is_sealed() {
                outcome.sealed_success();
            }
        }
        // What was written sealed must also satisfy a git that is not.
        let native = Run::native();
        let mut fsck =
            git::command(native.launcher(), &run.path("repository"), &["fsck", "--full"]);
        native.finish(&mut fsck).success();
        git(run, &["log", "-p"])
    });
}

#[test]
fn git_stops_with_an_error_after_a_fault() {
    let run = Run::sealed().faulty();
    git::generate(&run.path("repository"), 1).unwrap();
    run.write("repository/bad.txt", "!bug crash\n");
    let sealed = git(&run, &["hash-object", "-w", "bad.txt"]);
    assert_eq!((sealed.code(), sealed.text().as_str()), (Some(128), ""), "{sealed}");
    assert_eq!(sealed.only_fault()["function"], "deflate");
}

fn python(run: &Run, script: &str) -> Outcome {
    run.finish(run.command("/usr/bin/python3").arg("-I").arg(fixture::source(script)))
}

#[test]
fn debians_python() {
    same_output(|run| python(run, "python/transcript.py"));
}

#[test]
fn python_gets_an_exception_for_a_fault() {
    assert_eq!(python(&Run::native().faulty(), "python/fault.py").signal(), Some(libc::SIGSEGV));
    let sealed = python(&Run::sealed().faulty(), "python/fault.py");
    assert_eq!(sealed.success().text(), "error\nerror\nrecovered\n");
    assert_eq!(sealed.log.events("fault").len(), 2, "{sealed}");
}
