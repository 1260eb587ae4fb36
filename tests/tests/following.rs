//! Isolation follows a process tree: through every way to start a program or open a library, and
//! into the log and the notice of unused libraries.

use bulkhead_tests::{Outcome, REFUSED, Run, fixture, harness, is_root, skip};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const ZLIB: &str = "/usr/lib/x86_64-linux-gnu/libz.so.1";
const ARGUMENTS: &str = "[1][2][3][4][5][it's $x]";
const AS_NOBODY: [&str; 3] = ["--reuid=65534", "--regid=65534", "--clear-groups"];
const SEARCHING: [&str; 4] = ["execvp", "execvpe", "execlp", "posix_spawnp"];
const SHELLS: [&str; 2] = ["system", "popen"];
const DIRECT: [&str; 10] = [
    "execve",
    "execv",
    "execl",
    "execle",
    "fexecve",
    "execveat",
    "SYS_execve",
    "SYS_execveat",
    "handler",
    "posix_spawn",
];

fn built(name: &str, flags: &[&str]) -> String {
    fixture::program(&format!("following/{name}.c"), flags).to_str().unwrap().to_owned()
}

fn start(run: &Run, how: &str, change: &str, program: &str) -> Outcome {
    run.output(built("start", &[]), &[how, change, program])
}

fn shell(run: &Run, script: &str) -> Outcome {
    run.output("sh", &["-c", script])
}

/// Copies a file to where any user can reach it.
fn install(run: &Run, source: &str, name: &str, mode: u32) -> String {
    // A copy made here could be open in another test's fork, and so too busy to run.
    let target = run.path(name).to_str().unwrap().to_owned();
    Run::native().output("install", &["-m", &format!("{mode:o}"), source, &target]).success();
    target
}

/// A run with its own cache, which has the given mode.
fn with_cache(mode: u32) -> Run {
    let run = Run::sealed();
    let cache = run.path("outer/cache");
    fs::create_dir(run.path("outer")).unwrap();
    fs::set_permissions(run.path("outer"), Permissions::from_mode(mode)).unwrap();
    run.env("BULKHEAD_CACHE", cache)
}

fn needs_root() -> bool {
    if !is_root() {
        skip("changing user needs root");
    }
    !is_root()
}

#[test]
fn every_way_to_start_a_program_with_a_cleared_or_crowded_environment() {
    let (run, checksum) = (Run::sealed(), built("checksum", &[]));
    for how in DIRECT.iter().chain(&SEARCHING).chain(&SHELLS).chain(&["vfork"]) {
        for change in ["clear", "crowd"] {
            let outcome = start(&run, how, change, &checksum);
            assert_eq!(outcome.sealed_success().text(), ARGUMENTS, "{how} {change}");
            assert_eq!(outcome.stderr, "", "{how} {change}");
        }
    }
}

#[test]
fn any_one_variable_can_be_missing() {
    let (run, checksum) = (Run::sealed(), built("checksum", &[]));
    let own = ["SESSION", "LIBRARIES", "COMMAND", "USAGE"].map(|name| format!("BULKHEAD_{name}"));
    for name in own.iter().map(String::as_str).chain(["LD_PRELOAD", "LD_AUDIT", "keep"]) {
        for how in ["execv", "system", "popen"] {
            let outcome = start(&run, how, name, &checksum);
            assert_eq!(outcome.sealed_success().text(), ARGUMENTS, "{how} {name}");
            assert_eq!(outcome.stderr, "", "{how} {name}");
        }
    }
}

#[test]
fn a_lookup_that_goes_straight_to_libc_is_followed_too() {
    let (run, direct, checksum) = (Run::sealed(), built("direct", &[]), built("checksum", &[]));
    let plugins = ["-fplt", "-fno-plt"].map(|calls| built("direct", &["-shared", "-fPIC", calls]));
    for how in ["handle", "version", &plugins[0], &plugins[1]] {
        run.output(&direct, &[how, &checksum]).sealed_success();
    }
    let mut names = vec!["same", "posix_spawn", "syscall", "fexecve", "execl", "execve"];
    names.extend(["sigaction", "signal", "sigaltstack", "sigprocmask", "pthread_sigmask"]);
    names.extend(SEARCHING.iter().chain(&SHELLS));
    assert_eq!(run.output(&direct, &names).success().text(), "");
}

#[test]
fn another_preloaded_execve_still_runs_once() {
    let run = Run::sealed().env("LD_PRELOAD", built("interposer", &["-shared", "-fPIC"]));
    let outcome = start(&run, "execv", "clear", &built("checksum", &[]));
    // Once for `bulkhead run` itself.
    assert_eq!(outcome.sealed_success().text(), format!("seenseen{ARGUMENTS}"));
}

#[test]
fn a_failed_start_returns_its_own_error() {
    let run = Run::sealed();
    for how in ["execve", "execl", "execlp", "execle", "SYS_execve", "posix_spawn"] {
        assert_eq!(start(&run, how, "clear", "/no/such").text(), "ENOENT\n", "{how}");
        assert_eq!(start(&run, how, "clear", "/etc/passwd").text(), "EACCES\n", "{how}");
    }
}

#[test]
fn the_users_own_items_stay_and_nothing_grows() {
    let lists = |depth: usize| {
        let script =
            format!("env LD_PRELOAD=libm.so.6 {} | grep ^LD_ | sort", "env ".repeat(depth));
        shell(&Run::sealed(), &script).success().text()
    };
    let preload = lists(1).lines().find(|line| line.starts_with("LD_PRELOAD=")).unwrap().to_owned();
    assert!(preload.ends_with(":libm.so.6") && preload.matches(':').count() == 1, "{preload}");
    assert_eq!(lists(1), lists(5));
}

#[test]
fn another_user_stays_isolated() {
    if needs_root() {
        return;
    }
    let run = with_cache(0o755);
    let checksum = install(&run, &built("checksum", &[]), "checksum", 0o755);
    let script = format!("chmod 666 log.jsonl; setpriv {} env -i {checksum}", AS_NOBODY.join(" "));
    assert_eq!(shell(&run, &script).sealed_success().stderr, "");
}

#[test]
fn a_user_who_cannot_read_the_cache_starts_nothing() {
    if needs_root() {
        return;
    }
    let run = with_cache(0o755);
    let script = format!("chmod 700 outer; setpriv {} echo ran", AS_NOBODY.join(" "));
    let outcome = shell(&run, &script);
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains("BULKHEAD_CACHE"), "{outcome}");
}

#[test]
fn nothing_starts_once_a_part_is_gone() {
    let run = with_cache(0o755);
    for part in ["LD_PRELOAD", "LD_AUDIT", "BULKHEAD_SESSION"] {
        let script = format!(
            "import os, subprocess\nos.remove(os.environ['{part}'])\n\
             try: subprocess.run(['echo', 'ran'])\nexcept PermissionError: print('refused')\n\
             print(os.system('echo ran'))"
        );
        let outcome = run.output("/usr/bin/python3", &["-c", &script]);
        assert_eq!(outcome.success().text(), "refused\n-1\n", "{outcome}");
        assert!(outcome.stderr.contains("would run unprotected"), "{outcome}");
    }
}

#[test]
fn nothing_starts_once_a_part_is_damaged() {
    let run = with_cache(0o755);
    for damage in ["b''", "old[:10]", "b'?' + old[1:]"] {
        for parts in ["['LD_PRELOAD']", "['LD_AUDIT']", "['LD_PRELOAD', 'LD_AUDIT']"] {
            let script = format!(
                "import os\nfor path in map(os.getenv, {parts}):\n old = open(path, 'rb').read()\n \
                 os.remove(path); open(path, 'wb').write({damage})\nprint(os.system('echo ran'))"
            );
            let outcome = run.output("/usr/bin/python3", &["-c", &script]);
            assert_eq!(outcome.success().text(), "-1\n", "{outcome}");
            assert!(outcome.stderr.contains("would run unprotected"), "{outcome}");
        }
    }
}

#[test]
fn incomplete_variables_stop_a_program_that_was_started_behind_our_back() {
    let run = with_cache(0o755);
    let checksum = built("checksum", &[]);
    let variables = run.output("env", &[]).success().text();
    let changes = [
        ("LD_AUDIT=/no/such", "auditor"),
        ("BULKHEAD_SESSION=", "BULKHEAD_SESSION"),
        ("BULKHEAD_SESSION=/dev/null", "damaged"),
        ("BULKHEAD_COMMAND=", "BULKHEAD_COMMAND"),
        ("BULKHEAD_COMMAND=/bin/false", "cannot isolate"),
        ("BULKHEAD_COMMAND=/bin/true", "cannot isolate"),
        ("BULKHEAD_LIBRARIES=libother.so", "does not match"),
    ];
    for (change, cause) in changes {
        let ours = variables
            .lines()
            .filter(|line| line.starts_with("LD_") || line.starts_with("BULKHEAD_"));
        let arguments: Vec<_> = ours.chain([change, &checksum, "ran"]).collect();
        let outcome = Run::native().output("env", &arguments);
        assert_eq!((outcome.code(), outcome.text()), (Some(REFUSED), String::new()), "{change}");
        assert!(outcome.stderr.contains(cause), "{change}: {outcome}");
    }
}

#[track_caller]
fn assert_uncovered(outcome: &Outcome, reason: &str) {
    let events = outcome.success().log.events("uncovered");
    assert!(
        matches!(events[..], [event] if event["reason"].as_str().unwrap().contains(reason)),
        "{outcome}"
    );
    assert_eq!((outcome.text().as_str(), outcome.stderr.matches(reason).count()), ("ran\n", 1));
}

#[test]
fn a_static_child_runs_and_is_reported() {
    let plain = built("plain", &["-static"]);
    let run = Run::sealed()
        .env("PATH", format!("/no/such:{}", Path::new(&plain).parent().unwrap().display()));
    DIRECT.iter().for_each(|how| assert_uncovered(&start(&run, how, "clear", &plain), "static"));
    SEARCHING.iter().for_each(|how| assert_uncovered(&start(&run, how, "keep", "plain"), "static"));
    let text = run.write("text", format!("#! {plain} -x\n"));
    let script = install(&run, text.to_str().unwrap(), "script", 0o755);
    assert_uncovered(&start(&run, "execv", "clear", &script), "static");
}

#[test]
fn a_spawned_child_is_judged_in_the_directory_that_it_starts_in() {
    let (run, elsewhere) = (Run::sealed().env("PATH", "."), built("elsewhere", &[]));
    fs::create_dir(run.path("inner")).unwrap();
    install(&run, &built("plain", &["-static"]), "inner/plain", 0o755);
    install(&run, &built("plain", &[]), "plain", 0o755);
    for program in ["./plain", "plain"] {
        for how in ["chdir", "fchdir"] {
            assert_uncovered(&run.output(&elsewhere, &[how, "inner", program]), "is statically");
            let covered = run.output(&elsewhere, &[how, "inner/..", program]);
            assert!(covered.success().log.events("uncovered").is_empty(), "{covered}");
        }
        assert_uncovered(&run.output(&elsewhere, &["open", "inner", program]), "not be checked");
    }
}

#[test]
fn a_child_with_more_privilege_runs_and_is_reported() {
    if needs_root() {
        return;
    }
    let run = Run::sealed();
    for mode in [0o4755, 0o2755] {
        let plain = install(&run, &built("plain", &[]), "plain", mode);
        assert!(run.output("env", &[&plain]).success().log.events("uncovered").is_empty());
        std::os::unix::fs::chown(&plain, Some(65534), Some(65534)).unwrap();
        fs::set_permissions(&plain, Permissions::from_mode(mode)).unwrap();
        assert_uncovered(&run.output("env", &[&plain]), "setuid or setgid");
    }
    let plain = install(&run, &built("plain", &[]), "plain", 0o755);
    assert_uncovered(&run.output("setpriv", &["--euid=65534", &plain]), "effective user");
    let Ok(setcap) = harness::find_program("setcap") else { return skip("setcap is missing") };
    Run::native().output(setcap, &["cap_wake_alarm+p", &plain]).success();
    assert_uncovered(&run.output("setpriv", &[&AS_NOBODY[..], &[&plain]].concat()), "capabilities");
}

#[test]
fn a_library_is_known_by_its_soname_under_any_path() {
    let run = Run::sealed();
    let open = install(&run, &built("open", &[]), "open", 0o755);
    let renamed = install(&run, ZLIB, "plugin.so", 0o644);
    for path in [ZLIB, &renamed, "./plugin.so", "$ORIGIN/plugin.so", "${ORIGIN}/plugin.so"] {
        run.output(&open, &["plain", path]).sealed_success();
    }
    run.library(Path::new(&renamed)).output(&open, &["plain", "plugin.so"]).sealed_success();
}

#[test]
fn a_child_finds_its_own_copy_by_rpath() {
    let run = Run::sealed();
    let copy = install(&run, ZLIB, "libz.so.1", 0o644);
    let program = built("checksum", &["-Wl,--disable-new-dtags,-rpath,$ORIGIN"]);
    let outcome = run.output("env", &["-i", &install(&run, &program, "checksum", 0o755)]);
    assert_eq!(outcome.sealed_success().log.events("start")[0]["path"], copy);
}

#[test]
fn a_damaged_library_stops_the_program_and_a_foreign_one_is_passed_over() {
    let (run, checksum) = (Run::sealed(), built("checksum", &[]));
    let mut zlib = fs::read(ZLIB).unwrap();
    for len in [0, 30, 100, 5000] {
        run.write("libz.so.1", &zlib[..len]);
        let outcome = run.output("env", &["LD_LIBRARY_PATH=.", &checksum]);
        assert_eq!(outcome.code(), Some(REFUSED), "{outcome}");
    }
    zlib[libc::EI_CLASS] = libc::ELFCLASS32;
    run.write("libz.so.1", zlib);
    run.output("env", &["LD_LIBRARY_PATH=.", &checksum]).sealed_success();
}

#[test]
fn the_program_never_sees_the_auditors_child() {
    for setting in ["plain", "ignoring", "closed", "thread"] {
        Run::sealed().output(built("open", &[]), &[setting, "libz.so.1"]).sealed_success();
    }
}

#[test]
fn a_real_library_that_slips_past_the_search_stops_the_program() {
    let (run, open) = (Run::sealed(), built("open", &[]));
    let note = run.write("note", b"\x09\0\0\0\0\0\0\0\x01\0\0\0Bulkhead\0\0\0\0");
    let source = format!(".section .note.own,\"a\",@note\n.balign 4\n.incbin {note:?}\n");
    let (source, noted) = (run.write("noted.s", source), run.path("noted.so"));
    let [source, noted] = [&source, &noted].map(|path| path.to_str().unwrap());
    Run::native()
        .output("cc", &["-shared", "-Wl,-soname,libz.so.1", source, "-o", noted])
        .success();
    for (setting, path) in [("dlmopen", ZLIB), ("dlmopen", noted), ("plain", "/usr/$LIB/libz.so.1")]
    {
        let outcome = run.output(&open, &[setting, path]);
        assert_eq!(outcome.code(), Some(REFUSED), "{outcome}");
        assert!(outcome.stderr.contains("mapped the real library"), "{outcome}");
        assert!(outcome.stderr.contains("dlmopen"), "{outcome}");
    }
}

#[test]
fn an_unused_library_is_reported_once() {
    let (run, checksum) = (Run::sealed(), built("checksum", &[]));
    for script in ["true", "true; ls", "ls; exec ls", "ls | cat; (ls); env -i ls", "/no/such; :"] {
        for shell in ["sh", "bash"] {
            let outcome = run.output(shell, &["-c", script]);
            assert_eq!(outcome.stderr.matches("never loaded").count(), 1, "{script}: {outcome}");
        }
    }
    for script in [format!("exec {checksum} IDLE"), format!("{checksum} IDLE; exec env -i ls")] {
        let outcome = shell(&run, &script);
        assert_eq!(outcome.stderr.matches("never").count(), 1, "{outcome}");
        assert!(outcome.stderr.contains("never called"), "{outcome}");
    }
}

#[test]
fn a_library_that_any_process_used_is_not_reported() {
    let (run, checksum) = (Run::sealed(), built("checksum", &[]));
    for script in ["$0", "$0; true", "$0; exec env -i ls", "ls; env -i $0 | cat; ls"] {
        assert_eq!(run.output("sh", &["-c", script, &checksum]).sealed_success().stderr, "");
    }
    // The pipe stays open until the last process has gone, so its output is complete.
    let leave = built("leave", &[]);
    for script in ["exec $1 daemon", "$0 &", "exec setsid -f $0", "$0 & ls & ls &"].repeat(5) {
        let output = run.command("sh").args(["-c", script, &checksum, &leave]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{script}");
    }
}

#[test]
fn without_shared_memory_the_first_process_says_what_it_saw() {
    let probe = ["--ipc", "sh", "-c", "echo 0 >/proc/sys/kernel/shmmni"];
    if Run::native().output("unshare", &probe).code() != Some(0) {
        return skip("it needs an IPC namespace of its own");
    }
    let stderr_of = |arguments: &[&str]| {
        let run = Run::sealed();
        let inner = run.command("sh");
        let mut command = Run::native().command("unshare");
        command.args(["--ipc", "sh", "-c", "echo 0 >/proc/sys/kernel/shmmni && exec \"$@\"", "sh"]);
        command.current_dir(run.path("")).arg(inner.get_program()).args(inner.get_args());
        command.envs(inner.get_envs().map(|(name, value)| (name, value.unwrap())));
        run.finish(command.args(arguments)).success().stderr.clone()
    };
    let unused = stderr_of(&["-c", "ls; (ls); exec ls"]);
    assert_eq!(
        unused.matches("never loaded in the program's first process").count(),
        1,
        "{unused}"
    );
    assert_eq!(stderr_of(&["-c", "exec $0", &built("checksum", &[])]), "");
}

fn calls(outcome: &Outcome) -> Vec<u64> {
    let exits = outcome.success().log.events("exit");
    exits.iter().map(|exit| exit["calls"].as_u64().unwrap()).collect()
}

#[test]
fn each_process_logs_its_exit_once() {
    let (run, leave) = (Run::sealed(), built("leave", &[]));
    for how in ["return", "_exit", "_Exit", "quick_exit", "vfork", "cancel"] {
        assert_eq!(calls(&run.output(&leave, &[how])), [1], "{how}");
    }
    let forked = run.output(&leave, &["fork"]);
    assert_eq!((calls(&forked), forked.log.calls_of(forked.pid)), (vec![2, 1], Some(1)));
}

#[test]
fn the_log_survives_what_the_program_does_to_its_descriptor() {
    let (run, leave) = (Run::sealed(), built("leave", &[]));
    for how in ["close", "replace"] {
        assert_eq!(calls(&run.output(&leave, &[how])), [1], "{how}");
    }
    assert_eq!(fs::read(run.path("own")).unwrap(), b"");
    if !needs_root() {
        assert_eq!(calls(&run.output(&leave, &["setuid"])), [1]);
    }
}

#[test]
fn a_message_neither_kills_the_program_nor_lands_in_its_files() {
    let run = Run::sealed();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(run.command("true").stderr(writer).status().unwrap().code(), Some(0));
    shell(&run, "exec sh -c 'exec 2>data' 2>&-").success();
    assert_eq!(fs::read(run.path("data")).unwrap(), b"");
}
