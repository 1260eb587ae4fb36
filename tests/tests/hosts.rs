//! What programs do around their calls: threads, forks, signals, jumps and repeated faults. The
//! programs in `fixtures/hosts` make their own checks.

use bulkhead_tests::{Outcome, Run, fixture, skip};
use libc::{SIGABRT, SIGSEGV};

const CRASH: &str = "!bug crash\n";
const SPIN: &str = "!bug spin\n";
const SLEEP: &str = "!bug sleep\n";

fn host(run: Run, name: &str, arguments: &[&str]) -> Outcome {
    run.output(fixture::program(&format!("hosts/{name}.c"), &[]), arguments)
}

/// With the stock zlib, the program is as content sealed as it is natively.
fn works(name: &str, arguments: &[&str]) {
    host(Run::native(), name, arguments).success();
    host(Run::sealed(), name, arguments).sealed_success();
}

/// With the faulty zlib, the program dies natively, and sealed it outlives so many faults.
fn survives(name: &str, arguments: &[&str], faults: usize) -> Outcome {
    let native = host(Run::native().faulty(), name, arguments);
    assert!(native.status.is_some_and(|status| !status.success()), "{native}");
    let sealed = host(Run::sealed().faulty(), name, arguments);
    assert_eq!(sealed.success().log.events("fault").len(), faults, "{sealed}");
    sealed
}

#[test]
fn handles_from_before_a_fault_fail_cleanly() {
    survives("stale_handles", &[], 1);
}

#[test]
fn a_thousand_faults_in_a_row() {
    let sealed = survives("many_faults", &[], 1000);
    assert_eq!(sealed.log.events("exit")[0]["faults"], 1000);
}

#[test]
fn many_threads() {
    works("threads", &[]);
}

#[test]
fn thousands_of_short_lived_threads() {
    works("short_threads", &[]);
}

#[test]
fn faults_on_one_thread_while_others_run() {
    survives("faults_beside_threads", &[], 100);
}

#[test]
fn a_forked_child_has_its_own_copy() {
    let sealed = survives("fork", &[CRASH], 1);
    let child = &sealed.only_fault()["pid"];
    assert_ne!(*child, sealed.pid);
    let exits = sealed.log.events("exit");
    let faults: Vec<_> =
        exits.iter().map(|exit| (exit["pid"] == *child, exit["faults"].as_u64())).collect();
    assert_eq!(faults, [(true, Some(1)), (false, Some(0))], "{sealed}");
}

#[test]
fn fork_while_other_threads_are_inside() {
    works("fork_beside_thread", &[]);
}

#[test]
fn the_programs_own_handler_gets_only_its_own_faults() {
    survives("own_handler", &[], 5);
}

#[test]
fn the_programs_own_crash_is_not_claimed() {
    for run in [Run::native(), Run::sealed()] {
        let outcome = host(run, "own_crash", &[]);
        assert_eq!(outcome.signal(), Some(SIGSEGV), "{outcome}");
        assert!(outcome.log.events("fault").is_empty(), "{outcome}");
    }
}

#[test]
fn faults_with_every_signal_blocked() {
    survives("blocked_signals", &[CRASH], 2);
}

#[test]
fn deadlines_with_every_signal_blocked() {
    for marker in [SPIN, SLEEP] {
        let run = Run::with_policy("deadline = \"200ms\"").faulty();
        let sealed = host(run, "blocked_signals", &[marker]);
        let faults = sealed.success().log.events("fault");
        assert_eq!(
            faults.iter().filter(|line| line["reason"] == "deadline").count(),
            2,
            "{sealed}"
        );
    }
}

#[test]
fn a_fast_timer_whose_handler_calls_the_library() {
    works("timer", &[]);
    host(Run::with_policy("deadline = \"10s\""), "timer", &[]).sealed_success();
}

#[test]
fn a_jump_out_of_a_handler_rewinds_the_library() {
    for marker in [SPIN, SLEEP] {
        assert_eq!(host(Run::native().faulty(), "jump_from_handler", &[marker]).text(), "4\n");
        let sealed = host(Run::sealed().faulty(), "jump_from_handler", &[marker]);
        assert_eq!(sealed.success().text(), "1\n", "{sealed}");
        let faults = sealed.log.events("fault");
        let reasons: Vec<_> = faults.iter().map(|fault| &fault["reason"]).collect();
        assert_eq!(reasons, ["abandoned"; 3], "{sealed}");
    }
}

#[test]
fn a_jump_out_of_a_callback_is_no_fault() {
    works("callbacks", &["jump"]);
}

#[test]
fn a_callback_may_call_the_library() {
    works("callbacks", &["reenter"]);
}

#[test]
fn a_fault_inside_a_callback_fails_the_outer_call_too() {
    survives("callbacks", &["fault"], 1);
}

#[test]
fn a_total_cannot_fall_in_the_middle_of_a_stream() {
    survives("lies", &["total"], 1);
}

#[test]
fn a_header_is_the_programs_again_after_any_reset() {
    survives("lies", &["header"], 0);
}

#[test]
fn a_bound_that_would_wrap_around_stops_the_program() {
    assert_eq!(host(Run::native().faulty(), "lies", &["bound"]).code(), Some(1));
    let sealed = host(Run::sealed().faulty(), "lies", &["bound"]);
    assert_eq!(sealed.signal(), Some(SIGABRT), "{sealed}");
    assert_eq!(sealed.only_fault()["reason"], "invalid_reply");
}

#[test]
fn endless_messages_leave_room_for_constants() {
    host(Run::sealed().faulty(), "lies", &["messages"]).sealed_success();
}

#[test]
fn an_interrupted_sleep_writes_nothing_after_a_rewind() {
    host(Run::sealed().faulty(), "interruptions", &["rewind"]).success();
}

#[test]
fn a_handler_may_call_while_the_librarys_heap_is_locked() {
    host(Run::sealed().faulty(), "interruptions", &["heap"]).sealed_success();
}

#[test]
fn an_abandoned_call_leaves_no_thread_waiting() {
    let sealed = host(Run::sealed().faulty(), "interruptions", &["abandon"]);
    assert_eq!(sealed.success().only_fault()["reason"], "abandoned");
}

#[test]
fn no_hung_call_escapes_its_deadline() {
    for way in ["callbacks", "bare_fork", "sighold", "sigblock", "sigignore"] {
        let sealed = host(Run::with_policy("deadline = \"20ms\"").faulty(), "deadlines", &[way]);
        assert_eq!(sealed.success().only_fault()["reason"], "deadline", "{way}");
    }
}

#[test]
fn a_program_with_locked_memory_survives_a_fault() {
    const NOT_PERMITTED: i32 = 77;
    let sealed = host(Run::sealed().faulty(), "locked_memory", &[]);
    if sealed.code() == Some(NOT_PERMITTED) {
        return skip("this user may not lock a compartment's address space");
    }
    assert_eq!(sealed.success().only_fault()["reason"], "memory");
}

#[test]
fn the_programs_handlers_for_fork_may_call_the_library() {
    works("fork_handlers", &[]);
}

#[test]
fn a_pending_x87_exception_is_the_librarys_fault() {
    assert_eq!(survives("x87_exception", &[], 1).only_fault()["reason"], "arithmetic");
}
