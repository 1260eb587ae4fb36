//! The runtime's guards, each tried by a library that would get past it natively. The host prints
//! how much it found amiss.

use bulkhead_abi::layout::GUARD;
use bulkhead_seeded::{corrupt, random, rounds};
use bulkhead_tests::{Outcome, REFUSED, Run, fixture, report};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

fn library() -> PathBuf {
    fixture::library("guards/library.c", "libguards.so.1")
}

fn host(run: &Run, job: &str) -> Outcome {
    let host = fixture::program("guards/host.c", &[library().to_str().unwrap(), "-Wl,-z,now"]);
    run.output(host, &job.split(' ').collect::<Vec<_>>())
}

fn sealed() -> Run {
    let contract = fixture::source("guards/guards.contract");
    let settings = format!("contracts = [{contract:?}]\ndeadline = \"300ms\"");
    Run::with_policy_for("libguards", &settings).patience(Duration::from_secs(30))
}

/// Sealed, the job finds nothing.
#[track_caller]
fn holds(job: &str) {
    let outcome = host(&sealed().library(&library()), job);
    assert_eq!(outcome.success().json(), 0, "{job}\n{outcome}");
    assert!(outcome.log.calls() > 0, "{job}\n{outcome}");
}

/// Natively it does find something.
#[track_caller]
fn guards(job: &str) {
    let native = host(&Run::native().library(&library()), job);
    assert!(native.success().json().as_i64().unwrap() > 0, "{job}\n{native}");
    holds(job);
}

#[test]
fn modes_are_restored_on_every_way_out() {
    let [by_return, by_callback, fatal @ ..] = [0, 1, 2, 3, 4].map(|way| format!("modes {way}"));
    guards(&by_return);
    guards(&by_callback);
    fatal.iter().for_each(|job| holds(job));
    guards("alignment");
}

#[test]
fn registers_are_cleared_on_every_way_in() {
    (0..4).for_each(|way| guards(&format!("registers {way}")));
}

#[test]
fn no_signal_touches_the_librarys_stack() {
    guards("timer");
}

#[test]
fn a_signal_may_follow_any_instruction_of_a_call() {
    holds("steps");
}

#[test]
fn a_fault_in_a_callback_is_the_programs_own() {
    holds("callback_fault");
}

#[test]
fn no_brokered_range_leaves_the_window() {
    guards("ranges");
}

#[test]
fn both_guards_are_reserved_and_inaccessible() {
    holds(&format!("guards {GUARD}"));
}

#[test]
fn the_window_has_its_own_canary_and_arguments() {
    guards("same_canary");
    guards("arguments");
}

#[test]
fn a_rewind_wipes_what_was_lent() {
    let without_rewind = host(&sealed().library(&library()), "leftovers 0");
    assert!(without_rewind.sealed_success().json().as_i64().unwrap() >= 2);
    holds("leftovers 1");
}

/// A library with a generator of its own, such as OpenSSL, reseeds it when its process id changes.
#[test]
fn no_rewind_or_fork_repeats_a_random_value_or_a_process_id() {
    holds("repeats 0");
    holds("repeats 1");
}

/// This reaches the readers of ELF files that run in the program, and the unwinder.
#[test]
fn a_corrupt_library_is_refused_or_contained() {
    let original = std::fs::read(library()).unwrap();
    let mut random = random(0);
    let mut ends = BTreeMap::<_, usize>::new();
    let run = sealed();
    let (path, cache) = (run.path("libguards.so.1"), run.path("cache"));
    let run = run.library(&path).env("BULKHEAD_CACHE", &cache);
    for round in 0..rounds(150) {
        if round % 500 == 499 {
            std::fs::remove_dir_all(&cache).unwrap();
        }
        run.write("libguards.so.1", corrupt(&original, &mut random));
        let outcome = host(&run, "survive");
        let end = match (outcome.code(), outcome.signal()) {
            _ if outcome.stderr.contains("panicked") => None,
            (Some(0), _) if outcome.log.calls() > 0 && outcome.json() == 0 => Some("ran"),
            (Some(REFUSED), _) => Some("refused"),
            // The program's loader misses a symbol.
            (Some(127), _) => Some("did not link"),
            (_, Some(libc::SIGABRT)) if !outcome.log.events("fault").is_empty() => Some("stopped"),
            _ => None,
        };
        *ends.entry(end.unwrap_or_else(|| panic!("round {round}: {outcome}"))).or_default() += 1;
    }
    report(&format!("corrupt libraries: {ends:?}"));
    assert!(ends["ran"] > 0 && ends["refused"] > 0);
}
