//! A library whose replies are random cannot make the gate break a contract's promise.

use bulkhead_seeded::{random, rounds};
use bulkhead_tests::{Outcome, Run, fixture, report};
use std::collections::BTreeMap;

const STREAMS: &str = "2000";

fn host(run: Run, seed: u64) -> Outcome {
    let liar = fixture::library("replies/liar.c", "libz.so.1");
    let host = fixture::program("replies/host.c", &[liar.to_str().unwrap()]);
    run.library(&liar).output(host, &[&seed.to_string(), STREAMS])
}

#[test]
fn random_replies_break_no_promise() {
    let (mut calls, mut faults) = (0, BTreeMap::<String, u64>::new());
    for number in 0..rounds(4) {
        // The liar scribbles on its own heap, which can make `malloc` loop.
        let sealed = host(Run::with_policy("deadline = \"100ms\""), random(number).u64(..));
        let last_words = sealed.stderr.lines().last().unwrap_or_default();
        assert_eq!(sealed.code(), Some(0), "run {number}: {:?}: {last_words}", sealed.status);
        let denials = sealed.log.events("denied");
        assert!(denials.iter().all(|line| line["path"] != "leaked"), "the liar saw a secret");
        calls += sealed.json().as_u64().unwrap();
        for fault in sealed.log.events("fault") {
            *faults.entry(fault["reason"].as_str().unwrap().to_owned()).or_default() += 1;
        }
    }
    report(&format!("replies: {calls} calls kept their promises; faults: {faults:?}"));
    // Both the checks and what lies behind them must have had their turn.
    assert!((calls / 50..calls / 2).contains(&faults["invalid_reply"]));
}

#[test]
fn natively_the_liar_breaks_them() {
    for seed in 0..10 {
        let native = host(Run::native(), seed);
        assert!(native.code() == Some(1) || native.signal().is_some(), "{native}");
    }
}
