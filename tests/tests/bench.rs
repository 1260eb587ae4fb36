//! `bulkhead bench` and the demo run to their end. Their figures are not judged here.

use bulkhead_tests::{Outcome, Run, bulkhead, cache, harness};
use serde_json::Value;
use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

fn run() -> Run {
    Run::native().env("BULKHEAD_CACHE", cache())
}

fn bench(run: &Run, words: &str) -> Outcome {
    let words = format!("bench {words} --quick --out new/results");
    run.output(bulkhead(), &words.split(' ').collect::<Vec<_>>())
}

/// Checks that just these workloads ran, and returns the table and their results.
fn measure(run: &Run, words: &str, workloads: &[&str]) -> (String, Vec<Value>) {
    let table = bench(run, words).success().text();
    let experiment = words.split(' ').next().unwrap();
    let json = fs::read(run.path(&format!("new/results/{experiment}.json"))).unwrap();
    let report: Value = serde_json::from_slice(&json).unwrap();
    let results = report["results"].as_array().unwrap().clone();
    let names: Vec<_> = results.iter().map(|result| result["workload"].as_str().unwrap()).collect();
    assert_eq!(names, workloads, "{table}");
    for (name, result) in names.iter().zip(&results) {
        let [low, median, high] =
            ["low", "median", "high"].map(|key| result["ratio"][key].as_f64().unwrap());
        assert!(0.0 < low && low <= median && median <= high, "{result}");
        let row = table.lines().skip(2).find(|line| line.starts_with(name)).unwrap();
        let shown = [format!("{median:.3} ("), format!("{median:.1} (")];
        assert!(shown.iter().any(|shown| row.contains(shown)), "{table}");
    }
    (table, results)
}

/// The same, where the log counts calls.
fn measure_calls(words: &str, workloads: &[&str]) -> String {
    let (table, results) = measure(&run(), words, workloads);
    assert!(results.iter().all(|result| result["sealed_calls"].as_u64() > Some(0)), "{table}");
    table
}

fn measure_libraries(words: &str, workloads: &[&str]) {
    let (table, results) = measure(&run(), words, workloads);
    let checksums: HashSet<_> = results.iter().map(|it| it["checksum"].as_str().unwrap()).collect();
    assert_eq!(checksums.len(), workloads.len(), "{table}");
    let product: f64 = results.iter().map(|it| it["ratio"]["median"].as_f64().unwrap()).product();
    let mean = product.powf(1.0 / workloads.len() as f64);
    assert!(table.contains(&format!("{} of the 12 ratios: {mean:.3}", workloads.len())), "{table}");
    let has_peer = results[0]["wasm2c"].is_object();
    assert_eq!(table.contains("`make bench-peer`"), !has_peer, "{table}");
}

fn script(run: &Run, name: &str, body: &str) {
    let path = run.write(name, format!("#!/bin/sh\n{body}\n"));
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn start() {
    assert!(measure_calls("start", &["pigz 1 KiB"]).contains(" ms over native"));
}

#[test]
fn git_log() {
    measure_calls("git-log", &["git log -p"]);
}

#[test]
fn nginx_gzip() {
    measure_calls("nginx-gzip", &["1 KiB", "100 KiB"]);
}

#[test]
fn gate() {
    measure_calls("gate", &["scalar", "buffer", "callback", "fault"]);
}

#[test]
fn translate() {
    let (table, results) = measure(&run(), "translate", &["translate", "verify"]);
    let [small, large] = ["small", "large"].map(|size| results[0][size]["megabytes"].as_f64());
    assert!(Some(0.0) < small && small < large, "{table}");
}

#[test]
fn some_libraries() {
    measure_libraries("libraries --only SQLite,deflate,pcre2", &["deflate", "pcre2", "sqlite"]);
}

#[test]
#[ignore = "slow; `make test-full` runs it"]
fn all_libraries() {
    let all = "deflate inflate zstd xz bzip2 jpeg libxml2 pcre2 sha512 chacha20 expat sqlite";
    measure_libraries("libraries", &all.split(' ').collect::<Vec<_>>());
}

#[test]
fn a_missing_package_is_named_and_the_rest_runs() {
    let run = run();
    let cc = harness::find_program("cc").unwrap();
    script(&run, "cc", &format!("case $* in *zstd*) exit 1 ;; esac; exec {cc:?} \"$@\""));
    let path = format!("{}:{}", run.path("").display(), std::env::var("PATH").unwrap());
    let (table, _) = measure(&run.env("PATH", path), "libraries --only zstd,inflate", &["inflate"]);
    assert!(table.contains("zstd did NOT run") && table.contains("install libzstd-dev"), "{table}");
}

#[test]
fn a_side_with_another_checksum_ends_the_run() {
    let run = run();
    run.write("description", "a peer that computes nothing");
    script(&run, "inflate", "echo 1 1 0123456789abcdef; cat >/dev/null");
    let outcome = bench(&run, "libraries --only inflate --peer .");
    assert!(outcome.stderr.contains("the peer's checksum differs"), "{}", outcome.stderr);
    assert!(outcome.stdout.is_empty() && !outcome.status.unwrap().success());
}

#[test]
fn bad_options_get_the_next_step() {
    for (words, advice) in [
        ("gate --only vector", "scalar, buffer, callback, fault"),
        ("libraries --peer nowhere", "`make bench-peer`"),
        ("start --peer .", "leave out --peer"),
    ] {
        let outcome = bench(&run(), words);
        assert!(outcome.stderr.contains(advice), "{words}: {}", outcome.stderr);
        assert!(!outcome.status.unwrap().success());
    }
}

#[test]
#[ignore = "slow; `make test-full` runs it"]
fn demo() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/demo.sh");
    let run = Run::native().env("BULKHEAD_CACHE", cache());
    let text = run.output(script, &[bulkhead().to_str().unwrap()]).success().text();
    for part in ["the worker died", "the worker lives", "100 KiB"] {
        assert!(text.contains(part), "{text}");
    }
}
