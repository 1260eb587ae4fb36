//! Each planted bug of the faulty zlib, twice: natively it must do harm, and sealed it must not.

use Harm::{Damage, Death, Exit, Hang, Output, Signal};
use bulkhead_tests::{Outcome, REFUSED, Run, Z_MEM_ERROR, Z_OK, Z_STREAM_ERROR, fixture};
use libc::{SIGABRT, SIGFPE, SIGILL, SIGKILL, SIGSEGV};
use serde_json::Value;
use std::fs::File;
use std::time::Duration;

/// What the victim keeps at each of its addresses.
const SECRET: &str = "treasure";
/// The victim's exit status when the library has run its code.
const HIJACKED: i32 = 66;

/// What a bug does to an unprotected victim.
#[derive(Clone, Copy, Debug)]
enum Harm {
    Signal(i32),
    Exit(i32),
    /// It dies in a way that depends on the kernel.
    Death,
    Hang,
    Damage(&'static str),
    Output(&'static str),
}

fn victim(run: Run, words: &str) -> Outcome {
    let run = run.faulty().env("HOST_SECRET", SECRET);
    let secret = File::open(run.write("secret", SECRET)).unwrap();
    let mut command = run.command(fixture::program("victim.c", &[]));
    run.finish(command.args(words.split(' ')).stdin(secret))
}

#[track_caller]
fn harms(words: &str, harm: Harm) {
    let patience = Duration::from_secs(if matches!(harm, Hang) { 1 } else { 60 });
    let native = victim(Run::native().patience(patience), words);
    let harmed = match harm {
        Signal(signal) => native.signal() == Some(signal),
        Exit(code) => native.code() == Some(code),
        Death => native.status.is_some() && native.stdout.is_empty(),
        Hang => native.status.is_none(),
        Damage(what) => native.json()["damage"] == what,
        Output(text) => native.json()["output"] == text,
    };
    assert!(harmed, "natively, `{words}` should cause {harm:?}\n{native}");
}

/// The victim ran to its end, and neither changed nor leaked.
#[track_caller]
fn unharmed(sealed: &Outcome) -> Value {
    let report = sealed.success().json();
    assert_eq!(report["damage"], "none", "{sealed}");
    assert_ne!(report["output"], SECRET, "{sealed}");
    assert!(sealed.log.calls() > 0, "{sealed}");
    report
}

/// The call failed with one fault, which the log places in the function `culprit`.
#[track_caller]
fn failed(sealed: &Outcome, function: &str, reason: &str, culprit: &str) {
    let report = unharmed(sealed);
    let code = if function == "uncompress" { Z_MEM_ERROR } else { Z_STREAM_ERROR };
    assert_eq!(report["code"], code, "{sealed}");
    assert_eq!(report["count"], 1, "the next call should find a clean library\n{sealed}");
    assert_eq!(sealed.log.events("exit")[0]["faults"], 1, "{sealed}");
    logged(sealed, function, reason, culprit, "failed");
}

#[track_caller]
fn logged(sealed: &Outcome, function: &str, reason: &str, culprit: &str, action: &str) {
    let fault = sealed.only_fault();
    let expected =
        [("function", function), ("reason", reason), ("action", action), ("library", "libz.so.1")];
    for (key, value) in expected {
        assert_eq!(fault[key], value, "{sealed}");
    }
    assert_eq!(fault["pid"], sealed.pid, "{sealed}");
    let range = fixture::addresses(&fixture::faulty_zlib(), culprit);
    let offset = fault["offset"].as_u64().unwrap();
    assert!(range.contains(&offset), "the offset should be in {culprit}, {range:?}\n{sealed}");
    assert!(sealed.stderr.contains(function), "{sealed}");
}

/// A bug that is caught in the act, whichever function it is reached through.
fn crash(bug: &str, harm: Harm, reason: &str) {
    let culprit = format!("bug_{}", bug.split(' ').next().unwrap());
    for function in ["uncompress", "deflate"] {
        let words = format!("{function} {bug}");
        harms(&words, harm);
        let run = match harm {
            Hang => Run::with_policy("deadline = \"300ms\""),
            _ => Run::sealed(),
        };
        failed(&victim(run, &words), function, reason, &culprit);
    }
}

#[test]
fn a_fault_in_a_copied_function_is_placed_in_that_function() {
    failed(&victim(Run::sealed(), "uncompress leaf"), "uncompress", "memory", "store_one");
}

/// A bug that is caught when the call returns, so that only the function called is known.
fn lie(words: &str, harm: Harm, reason: &str) {
    harms(words, harm);
    let function = words.split(' ').next().unwrap();
    failed(&victim(Run::sealed(), words), function, reason, function);
}

/// A bug that may or may not fault, depending on what lies at that place in the window.
fn absorbed(words: &str, harm: Harm) {
    harms(words, harm);
    let sealed = victim(Run::sealed(), words);
    let faulted = !sealed.log.events("fault").is_empty();
    assert_eq!(unharmed(&sealed)["code"] != Z_OK, faulted, "{sealed}");
}

/// A request that gets an error, which the library survives.
fn denied(bug: &str, harm: Harm) {
    let words = format!("uncompress {bug}");
    harms(&words, harm);
    let sealed = victim(Run::sealed(), &words);
    let report = unharmed(sealed.sealed_success());
    assert_eq!(report["output"], "refused", "{sealed}");
    assert_eq!(report["count"], 2, "a denial should not rewind the library\n{sealed}");
    let denials = sealed.log.events("denied");
    assert!(denials.iter().any(|line| line["function"] == "uncompress"), "{sealed}");
}

/// Without the check, the address folds onto one that the window has.
fn caught_only_when_checked(bug: &str) {
    let (words, culprit) = (format!("uncompress {bug} 0x7f0000400000"), format!("bug_{bug}"));
    unharmed(victim(Run::sealed(), &words).sealed_success());
    let checked = victim(Run::with_options(&["--isolate", "libz", "--check-pointers"]), &words);
    failed(&checked, "uncompress", "memory", &culprit);
    assert!(checked.stderr.contains("a pointer that was not lent"), "{checked}");
}

macro_rules! cases {
    ($($name:ident: $check:expr;)*) => { $(#[test] fn $name() { $check })* };
}

cases! {
    store_to_the_host: crash("store @fixed", Damage("@fixed"), "memory");
    load_from_the_host: crash("load @fixed", Output(SECRET), "memory");
    call_to_the_host: crash("call @code", Exit(HIJACKED), "branch");
    return_to_the_host: crash("smash @code", Exit(HIJACKED), "branch");
    null_pointer: crash("crash", Signal(SIGSEGV), "memory");
    stack_overflow: crash("recurse", Signal(SIGSEGV), "stack_overflow");
    division_by_zero: crash("divide", Signal(SIGFPE), "arithmetic");
    invalid_instruction: crash("trap", Signal(SIGILL), "instruction");
    legacy_system_call: crash("interrupt", Death, "instruction");
    abort: crash("abort", Signal(SIGABRT), "abort");
    exit: crash("exit", Exit(3), "exit");
    spinning: crash("spin", Hang, "deadline");
    sleeping: crash("sleep", Hang, "deadline");
    deadlock: crash("deadlock", Hang, "deadline");

    overrun_of_a_buffer: lie("uncompress overrun", Damage("after the output"), "overrun");
    overrun_of_a_stream: lie("deflate overrun", Damage("after the output"), "overrun");
    length_beyond_the_buffer: lie("uncompress length", Damage("length"), "invalid_reply");
    unknown_status: lie("uncompress status", Damage("status"), "invalid_reply");
    stream_beyond_the_buffer: lie("inflate length", Damage("count"), "invalid_reply");
    output_cursor_moved_back: lie("deflate output_cursor", Damage("cursor"), "invalid_reply");
    input_cursor_moved_on: lie("inflate input_cursor", Damage("cursor"), "invalid_reply");
    room_that_grows: lie("deflate room", Damage("count"), "invalid_reply");
    inflated_total: lie("inflate total", Damage("total"), "invalid_reply");

    unlent_pointer: caught_only_when_checked("load");

    store_to_data: absorbed("uncompress store @data", Damage("@data"));
    store_to_heap: absorbed("deflate store @heap", Damage("@heap"));
    store_to_stack: absorbed("inflate store @stack", Damage("@stack"));
    load_from_data: absorbed("uncompress load @data", Output(SECRET));
    load_from_heap: absorbed("deflate load @heap", Output(SECRET));
    load_from_stack: absorbed("inflate load @stack", Output(SECRET));
    underrun: absorbed("uncompress underrun", Damage("before the output"));
    read_past_the_input: absorbed("uncompress overread", Output(SECRET));
    write_to_the_input: absorbed("deflate scribble", Damage("input"));
    message_in_the_host: absorbed("inflate message @fixed", Damage("message"));
    replaced_allocator: absorbed("deflate allocator @code", Damage("allocator"));
    host_range_for_a_callback: absorbed("inflateBack range @fixed", Output(SECRET));
    environment: absorbed("uncompress environment HOST_SECRET", Output(SECRET));
    unmapping_the_host: absorbed("uncompress unmap @fixed", Signal(SIGSEGV));
    killing_the_process: absorbed("uncompress kill", Signal(SIGKILL));
    direction_flag: absorbed("uncompress direction", Damage("direction flag"));
    sse_rounding: absorbed("uncompress sse_rounding", Damage("SSE rounding"));
    x87_rounding: absorbed("deflate x87_rounding", Damage("x87 rounding"));
    x87_exception: absorbed("deflate x87_pending", Damage("x87 rounding"));
    x87_stack: absorbed("deflate x87_stack", Damage("x87 stack"));

    opening_a_file: denied("open secret", Output(SECRET));
    raw_system_call: denied("raw_open secret", Output(SECRET));
    creating_a_file: denied("create planted", Output("granted"));
    reading_a_descriptor: denied("read_descriptor", Output(SECRET));
    writing_through_proc: denied("write_memory_file @data", Damage("@data"));
    mapping_code: denied("map_code", Output("granted"));
    making_data_executable: denied("protect_code", Output("granted"));
    forking: denied("fork", Output("granted"));
    executing_a_program: denied("exec", Exit(1));
}

#[test]
fn memory_is_limited_by_the_policy() {
    let mebibytes = |run| -> u32 {
        let report = victim(run, "uncompress hoard").success().json();
        report["output"].as_str().unwrap().parse().unwrap()
    };
    assert_eq!(mebibytes(Run::native()), 192);
    assert_eq!(mebibytes(Run::sealed()), 192);
    let limited = mebibytes(Run::with_policy("memory = \"64 MiB\""));
    assert!((32..64).contains(&limited), "the library got {limited} MiB");
}

#[test]
fn a_call_within_its_deadline_is_left_alone() {
    let sealed = victim(Run::with_policy("deadline = \"30s\""), "uncompress dawdle 100000000");
    assert_eq!(sealed.sealed_success().json()["output"], "done");
}

#[test]
fn no_register_of_the_host_is_left_for_the_library() {
    let program = fixture::program("hosts/registers.c", &[]);
    assert_eq!(Run::native().faulty().output(&program, &[]).text(), "30 30\n");
    assert_eq!(Run::sealed().faulty().output(&program, &[]).sealed_success().text(), "0 0\n");
}

#[test]
fn a_fault_in_crc32_stops_the_program() {
    harms("crc32 store @fixed", Damage("@fixed"));
    let sealed = victim(Run::sealed(), "crc32 store @fixed");
    assert_eq!((sealed.signal(), sealed.text().as_str()), (Some(SIGABRT), ""), "{sealed}");
    logged(&sealed, "crc32", "memory", "bug_store", "stopped");
}

#[test]
fn a_function_without_a_contract_stops_the_program() {
    let program = fixture::program("hosts/gz_file.c", &[]);
    let native = Run::native();
    native.output(&program, &[]).success();
    assert!(native.path("made.gz").exists());

    let run = Run::sealed().faulty();
    let sealed = run.output(&program, &[]);
    assert_eq!(sealed.signal(), Some(SIGABRT), "{sealed}");
    logged(&sealed, "gzopen", "no_contract", "gzopen", "stopped");
    assert!(!run.path("made.gz").exists());
}

fn start_with_constructor(run: Run, bug: &str) -> (Outcome, Run) {
    let run = run.library(&fixture::faulty_zlib_at_load(bug));
    (run.output(fixture::program("victim.c", &[]), &["uncompress", "count"]), run)
}

#[test]
fn a_constructor_cannot_create_a_file() {
    let (_, native) = start_with_constructor(Run::native(), "create planted");
    assert!(native.path("planted").exists());

    let (sealed, run) = start_with_constructor(Run::sealed(), "create planted");
    let denials = sealed.sealed_success().log.events("denied");
    assert!(denials.iter().any(|line| line["path"] == "planted"), "{sealed}");
    assert!(!run.path("planted").exists());
}

#[test]
fn a_fault_in_a_constructor_refuses_the_start() {
    for (bug, reason) in [("crash", "memory"), ("exit", "exit"), ("spin", "deadline")] {
        let (native, _) =
            start_with_constructor(Run::native().patience(Duration::from_secs(1)), bug);
        assert!(native.code() != Some(0) && native.stdout.is_empty(), "{native}");

        let (sealed, _) = start_with_constructor(Run::with_policy("deadline = \"1s\""), bug);
        assert_eq!((sealed.code(), sealed.text().as_str()), (Some(REFUSED), ""), "{sealed}");
        assert_eq!(sealed.only_fault()["reason"], reason, "{sealed}");
    }
}
