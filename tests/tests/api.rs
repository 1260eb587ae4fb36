//! The contracted zlib API says the same things sealed as it does natively.

use bulkhead_tests::{Run, fixture};

fn same_transcript(name: &str) {
    let program = fixture::program(&format!("api/{name}.c"), &[]);
    let native = Run::native().output(&program, &[]).success().text();
    assert!(native.lines().count() > 50, "{native}");

    let outcome = Run::sealed().output(&program, &[]);
    let sealed = outcome.text();
    let pairs = native.lines().zip(sealed.lines()).enumerate();
    let differences: String = pairs
        .filter(|(_, (native, sealed))| native != sealed)
        .take(20)
        .map(|(line, (native, sealed))| format!("line {}:\n- {native}\n+ {sealed}\n", line + 1))
        .collect();
    assert!(differences.is_empty(), "{differences}{}", outcome.stderr);
    outcome.sealed_success();
    assert_eq!(native.len(), sealed.len());
}

#[test]
fn streams() {
    same_transcript("streams");
}

#[test]
fn one_shot_calls_and_checksums() {
    same_transcript("one_shot");
}

#[test]
fn headers() {
    same_transcript("headers");
}

#[test]
fn steering() {
    same_transcript("steering");
}

#[test]
fn inflate_back() {
    same_transcript("inflate_back");
}

#[test]
fn misuse() {
    same_transcript("misuse");
}
