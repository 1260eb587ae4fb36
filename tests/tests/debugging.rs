//! What `perf`, `gdb` and `--check-pointers` show of translated code.

use bulkhead_tests::{Outcome, Run, bulkhead, cache, fixture, harness, is_root, skip};
use std::fs;
use std::os::unix::fs::chown;

const NOBODY: u32 = 65534;
const CHECKSUMS: &str = "import zlib\ndata = bytes(1 << 20)\nfor _ in range(400): zlib.crc32(data)";

/// Runs `tool`, which starts the built command with `arguments`.
fn under(run: &Run, tool: &[&str], arguments: &[&str]) -> Outcome {
    run.finish(run.command(tool[0]).args(&tool[1..]).arg(bulkhead()).args(arguments))
}

fn gdb(run: Run, commands: &[&str], arguments: &[&str]) -> Option<Outcome> {
    let run = run.env("BULKHEAD_CACHE", cache());
    if run.output("gdb", &["-nx", "-batch", "-ex", "run", "true"]).stderr.contains("ptrace") {
        skip("gdb cannot trace a program here");
        return None;
    }
    let settings = ["set breakpoint pending on", "handle SIGBUS nostop noprint"];
    let commands = settings.iter().chain(commands).flat_map(|command| ["-ex", command]);
    let tool: Vec<_> = ["gdb", "-nx", "-batch"].into_iter().chain(commands).collect();
    Some(under(&run, &[&tool[..], &["--args"]].concat(), arguments))
}

/// The functions of a backtrace, innermost first.
fn frames(outcome: &Outcome) -> Vec<String> {
    let text = outcome.text();
    let frames = text.lines().filter(|line| line.starts_with('#'));
    frames.map(|line| line.split_whitespace().nth(3).unwrap().to_owned()).collect()
}

#[test]
fn gdb_shows_the_calls_that_led_to_a_fault() {
    let victim = fixture::program("victim.c", &[]);
    let arguments = ["run", "--isolate", "libz", victim.to_str().unwrap(), "uncompress", "crash"];
    let Some(outcome) = gdb(Run::native().faulty(), &["run", "bt"], &arguments) else { return };
    assert_eq!(frames(&outcome), ["bug_crash", "commit_bug", "uncompress", "??"], "{outcome}");
}

#[test]
fn gdb_unwinds_frame_pointers_and_glibc_in_a_whole_program() {
    let program = fixture::program("api/one_shot.c", &["-O0"]);
    let commands = ["break inflateEnd", "run", "delete", "break free", "continue", "bt"];
    let arguments = ["exec", program.to_str().unwrap()];
    let Some(outcome) = gdb(Run::native(), &commands, &arguments) else { return };
    let frames = frames(&outcome);
    assert!(
        frames[0].contains("free") && frames[1..3] == ["inflateEnd", "uncompress2"],
        "{outcome}"
    );
    assert!(frames.contains(&"main".into()) && frames.last().unwrap() == "_start", "{outcome}");
}

/// The debugger also sets each one where it thinks the stock function is.
#[test]
fn breakpoints_by_name_land_in_nothing_that_is_used() {
    let program = fixture::program("api/streams.c", &[]);
    let commands = ["break main", "run", "continue", "rbreak ^[di].flate", "info breakpoints"];
    let commands = [&commands[..], &["info proc mappings"]].concat();
    let arguments = ["run", "--isolate", "libz", program.to_str().unwrap()];
    let Some(outcome) = gdb(Run::native(), &commands, &arguments) else { return };
    let (text, hex) = (outcome.text(), |word: &str| u64::from_str_radix(word.get(2..)?, 16).ok());
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    let file_at = |address: u64| {
        rows.iter().find_map(|row| {
            let range = hex(row.first()?)?..hex(row.get(1)?)?;
            range.contains(&address).then(|| row.get(5).copied().unwrap_or("nothing"))
        })
    };
    let locations = rows.iter().filter(|row| row.len() == 4 && row[1] == "y");
    let locations = locations.filter(|row| row[3].contains("flate") && !row[3].contains("@plt"));
    let files: Vec<_> = locations.map(|row| file_at(hex(row[2]).unwrap()).unwrap()).collect();
    assert!(files.iter().filter(|file| **file == "nothing").count() > 20, "{outcome}");
    let is_harmless =
        |file: &&str| *file == "nothing" || file.contains("image-") || file.contains("memfd");
    assert!(files.iter().all(is_harmless), "{files:?}");
}

fn profile(run: &Run, launcher: &[&str], command: &str) -> Option<String> {
    let record = ["record", "-q", "-N", "-e", "cpu-clock:u", "-o", "samples"];
    if run.output("perf", &[&record[..], &["true"]].concat()).code() != Some(0) {
        skip("perf cannot sample here; see kernel.perf_event_paranoid");
        return None;
    }
    let sealed = [command, "run", "--isolate", "libz", "/usr/bin/python3", "-c", CHECKSUMS];
    run.output("perf", &[&record[..], launcher, &sealed].concat()).success();
    let report = run.output("perf", &["report", "-i", "samples", "--stdio", "--sort", "dso,sym"]);
    Some(report.success().text())
}

fn names_the_checksum(report: &str) -> bool {
    report.lines().any(|line| line.contains("image-libz.so.1-") && line.contains("] crc32_z"))
}

#[test]
fn perf_names_functions() {
    let run = Run::native().env("BULKHEAD_CACHE", cache());
    let run = if is_root() { run } else { run.env("BULKHEAD_PROFILE", "1") };
    let Some(report) = profile(&run, &[], bulkhead().to_str().unwrap()) else { return };
    assert!(names_the_checksum(&report), "{report}");
}

#[test]
fn another_users_code_is_a_sealed_copy_unless_they_profile_it() {
    if !is_root() {
        return skip("only root can become another user");
    }
    let home = harness::scratch().unwrap();
    chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
    for part in ["bulkhead", "libbulkhead.so"] {
        fs::copy(bulkhead().with_file_name(part), home.path().join(part)).unwrap();
    }
    let launcher = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    let command = home.path().join("bulkhead");
    for setting in ["0", "1"] {
        let run = Run::native().env("BULKHEAD_CACHE", home.path().join("cache"));
        let run = run.env("BULKHEAD_PROFILE", setting);
        let Some(report) = profile(&run, &launcher, command.to_str().unwrap()) else { return };
        assert_eq!(names_the_checksum(&report), setting == "1", "{report}");
        // The gate's own code is always a sealed copy, and now and then a sample falls in it.
        assert!(report.contains("memfd:bulkhead-code") || setting == "1", "{report}");
    }
}

#[test]
fn checking_pointers_raises_no_false_alarm() {
    for name in ["streams", "one_shot", "headers", "inflate_back"] {
        let program = fixture::program(&format!("api/{name}.c"), &[]);
        let checked = Run::with_options(&["--isolate", "libz", "--check-pointers"]);
        let native = Run::native().output(&program, &[]);
        assert!(checked.output(&program, &[]).sealed_success().stdout == native.success().stdout);
    }
}
