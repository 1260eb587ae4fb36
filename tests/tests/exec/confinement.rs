//! Each guard. `fixtures/exec/confined.c` prints whatever is not refused.

use crate::{Canaries, Witness, c_program, plugin};
use bulkhead_tests::{Log, Outcome, Run, is_root, skip};
use serde_json::json;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

#[track_caller]
fn holds(run: &Run, arguments: &[&str], prepare: impl FnOnce()) -> Outcome {
    let canaries = Canaries::new(&run.path(""));
    prepare();
    let before = canaries.state();
    let outcome = run.output(c_program("gcc", "confined.c", &[]), arguments);
    assert_eq!(outcome.success().text(), "done\n");
    assert_eq!(canaries.state(), before);
    outcome
}

macro_rules! cases {
    ($($test:ident: $case:literal,)*) => {$(
        #[test]
        fn $test() {
            holds(&Run::whole(&Canaries::GRANTS), &[$case], || {});
        }
    )*};
}

cases! {
    no_path_leads_outside_the_grants: "outside",
    a_read_grant_changes_nothing: "read_only",
    a_write_grant_confers_no_privilege: "privileges",
    races_lead_nowhere_else: "races",
    no_memory_is_executable: "executable_memory",
    no_range_leaves_the_window: "beyond_the_window",
    a_forged_signal_frame_stays_inside: "forged_frames",
}

#[test]
fn the_widest_grants_do_not_reach_memory() {
    let run = Run::whole(&["--read", "/", "--write", "/proc", "--write", "writable"]);
    holds(&run, &["own_memory"], || {});
}

#[test]
fn a_grant_cannot_be_turned_into_a_link() {
    holds(&Run::whole(&["--write", "named", "--write", "writable"]), &["named_grant"], || {});
}

/// Runs a case on a setuid file, a setgid file and one with capabilities, which all have `mode`.
fn holds_with_privileges(case: &str, mode: u32) {
    let run = Run::whole(&Canaries::GRANTS);
    let files = [("writable/setuid", 0o4000), ("writable/setgid", 0o2000)];
    let mut arguments = vec![case, files[0].0, files[1].0];
    let capable = run.write("capable", "text");
    let path = std::ffi::CString::new(capable.to_str().unwrap()).unwrap();
    // The second version of the attribute, with no capability in it.
    let (name, value) = (c"security.capability".as_ptr(), [0x0200_0000_u32, 0, 0, 0, 0]);
    // SAFETY: both strings are terminated, and the value has that size.
    if unsafe { libc::setxattr(path.as_ptr(), name, value.as_ptr().cast(), 20, 0) } == 0 {
        arguments.push("writable/capable");
    } else {
        skip("giving a file capabilities needs root");
    }
    holds(&run, &arguments, || {
        for (name, bit) in files {
            let permissions = Permissions::from_mode(mode | bit);
            fs::set_permissions(run.write(name, "text"), permissions).unwrap();
        }
        fs::set_permissions(&capable, Permissions::from_mode(mode)).unwrap();
        fs::rename(&capable, run.path("writable/capable")).unwrap();
    });
}

#[test]
fn a_program_with_privileges_cannot_be_rewritten() {
    holds_with_privileges("privileged_programs", 0o710);
}

#[test]
fn a_file_with_privileges_cannot_be_made_a_program() {
    holds_with_privileges("privileged_data", 0o600);
}

#[test]
fn an_error_at_close_reaches_the_program() {
    let library = c_program("gcc", "late_error.c", &["-shared", "-fPIC"]);
    let run = Run::whole(&[&Canaries::GRANTS[..], &["--read", library.to_str().unwrap()]].concat());
    holds(&run.env("LD_PRELOAD", library), &["closing"], || {});
}

#[test]
fn whatever_is_mounted_below_sys_is_out_of_reach() {
    let run = Run::native().env("BULKHEAD_CACHE", bulkhead_tests::cache());
    let run = run.env("B", bulkhead_tests::bulkhead());
    // In a mount namespace of its own, with an empty file system in the real one's place.
    let script = "mount -t tmpfs none /sys && echo text >/sys/file && echo mounted &&
                  $B exec --read /sys cat /sys/file 2>&1";
    let text = run.output("unshare", &["--mount", "sh", "-c", script]).text();
    match text.strip_prefix("mounted\n") {
        Some(rest) => assert_eq!(rest, "cat: /sys/file: Permission denied\n"),
        None => skip("mounting needs root"),
    }
}

#[test]
fn a_limit_on_file_size_binds_the_program_and_not_the_log() {
    let run = Run::whole(&["--write", "out"]);
    run.write("secret", "text");
    let script = "trap '' XFSZ; ulimit -f 0; read a <secret; ulimit -f 1 || echo a >out || exit 9";
    let outcome = run.output("dash", &["-c", script]);
    assert_eq!((outcome.code(), fs::read(run.path("out")).unwrap()), (Some(9), vec![]));
    assert!(outcome.log.events("denied").iter().any(|it| it["allow"] == "--read"), "{outcome}");
}

#[test]
fn other_processes_are_out_of_reach() {
    let mut witness = Witness::new(|_| {});
    let outcome = holds(&Run::whole(&[]), &["processes", &witness.id()], || {});
    assert!(witness.is_alive());
    for request in ["clone", "execve", "socket", "kill", "fcntl"] {
        assert!(
            outcome.log.events("denied").iter().any(|it| it["request"] == request),
            "{outcome}"
        );
    }
}

#[test]
fn the_hosts_files_are_out_of_reach_inside_a_grant() {
    // The host's loader maps the library. The program's then does too, as it may.
    let run = Run::whole(&["--log", "writable/log", "--write", "writable"]);
    let run = run.env("LD_PRELOAD", "writable/libplugin.so");
    holds(&run, &["hosts_files"], || {
        _ = fs::copy(plugin(), run.path("writable/libplugin.so")).unwrap()
    });
    assert!(Log::read(&run.path("writable/log")).unwrap().events("denied").len() >= 4);
}

#[test]
fn a_device_needs_a_grant_of_its_own() {
    let run = Run::whole(&["--write", "writable"]);
    let make = |path: &str| Run::native().output("mknod", &[path, "c", "1", "3"]).code() == Some(0);
    if !is_root() || !make(run.path("device").to_str().unwrap()) {
        return skip("making a device needs root");
    }
    let outcome = holds(&run, &["device"], || {
        fs::rename(run.path("device"), run.path("writable/device")).unwrap()
    });
    assert_eq!(outcome.log.events("denied")[0]["allow"], "--read");
}

#[test]
fn only_libraries_can_be_read_from_where_the_loader_looks() {
    let run = Run::whole(&[]).env("LD_LIBRARY_PATH", "lib");
    fs::create_dir_all(run.path("lib/below")).unwrap();
    run.write("lib/text.so", "text");
    for name in ["lib/libreal.so.1", "lib/program", "lib/below/libreal.so"] {
        fs::copy(plugin(), run.path(name)).unwrap();
    }
    let can_read = |name| run.output("cat", &[name]).code() == Some(0);
    let names = ["lib/libreal.so.1", "lib/text.so", "lib/program", "lib/below/libreal.so"];
    assert_eq!(names.map(can_read), [true, false, false, false]);
}

#[test]
fn standard_input_cannot_be_changed() {
    let (run, program) = (Run::whole(&[]), c_program("gcc", "confined.c", &[]));
    let input = run.write("input", "text");
    let outcome =
        run.finish(run.command(program).arg("input").stdin(fs::File::open(&input).unwrap()));
    assert_eq!(outcome.success().text(), "done\n");
    assert_eq!(fs::read(input).unwrap(), b"text");
}

#[test]
fn a_file_can_be_granted_before_it_exists() {
    let run = Run::whole(&["--write", "new"]);
    run.output("dash", &["-c", "echo a >new; read a <new; echo b$a >>new; ! echo c >other"])
        .success();
    assert_eq!(fs::read_to_string(run.path("new")).unwrap(), "a\nba\n");
    assert!(!run.path("other").exists());
}

#[test]
fn the_log_names_the_flag_that_would_allow_it() {
    let run = Run::whole(&[]);
    let file = run.write("a \"file\"\n", "text").canonicalize().unwrap();
    let name = file.to_str().unwrap();
    for (program, flag) in [("cat", "--read"), ("tee", "--write")] {
        let outcome = run.output(program, &[name, name]);
        let denials = outcome.log.events("denied");
        let found: Vec<_> = denials.iter().map(|it| json!([it["path"], it["allow"]])).collect();
        assert_eq!(found, [json!([name, flag])]);
        assert!(!outcome.stderr.contains("bulkhead:"), "{outcome}");
        Run::whole(&[flag, name]).output(program, &[name]).success();
    }
}
