//! Calls of shapes that zlib has none of, under a contract of their own.

use bulkhead_tests::{Outcome, Run, fixture};

fn host(is_sealed: bool, job: &str) -> Outcome {
    let library = fixture::library("calls/library.c", "libcalls.so.1");
    let contract = fixture::source("calls/calls.contract");
    let run = match is_sealed {
        true => {
            Run::with_options(&["--isolate", "libcalls", "--contract", contract.to_str().unwrap()])
        }
        false => Run::native(),
    };
    run.library(&library)
        .output(fixture::program("calls/host.c", &[library.to_str().unwrap()]), &[job])
}

#[test]
fn floats_stack_arguments_and_nested_callbacks() {
    host(false, "arguments").success();
    host(true, "arguments").sealed_success();
}

#[test]
fn a_call_is_never_repeated_once_its_results_are_out() {
    host(true, "retries").success();
}
