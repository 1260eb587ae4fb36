//! `bulkhead bench` and the demo run to their end. Their figures are not judged here.

use bulkhead_tests::{Run, bulkhead, cache};
use serde_json::Value;
use std::fs;

fn measures(experiment: &str, workloads: usize) {
    let run = Run::native().env("BULKHEAD_CACHE", cache());
    let outcome = run.output(bulkhead(), &["bench", experiment, "--quick", "--out", "new/results"]);
    let table = outcome.success().text();
    let json = fs::read(run.path(&format!("new/results/{experiment}.json"))).unwrap();
    let report: Value = serde_json::from_slice(&json).unwrap();
    let results = report["results"].as_array().unwrap();
    assert_eq!(results.len(), workloads);
    for result in results {
        let [low, median, high] =
            ["low", "median", "high"].map(|key| result["ratio"][key].as_f64().unwrap());
        assert!(0.0 < low && low <= median && median <= high, "{result}");
        assert!(result["sealed_calls"].as_u64() > Some(0), "{result}");
        assert!(table.contains(&format!("{median:.3}")), "{table}");
    }
}

#[test]
fn start() {
    measures("start", 1);
}

#[test]
fn git_log() {
    measures("git-log", 1);
}

#[test]
#[ignore = "slow; `make test-full` runs it"]
fn nginx_gzip() {
    measures("nginx-gzip", 2);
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
