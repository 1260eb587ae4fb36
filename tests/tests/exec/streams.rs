//! Pipes, terminals, and signals from outside.

use crate::c_program;
use bulkhead_tests::Run;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};
use std::ptr::{null, null_mut};

/// Starts a program on a new terminal of 33 rows, and returns the terminal's other side.
fn on_terminal(run: &Run, program: &str, arguments: &[&str]) -> (Child, BufReader<File>) {
    let size = libc::winsize { ws_row: 33, ws_col: 111, ws_xpixel: 0, ws_ypixel: 0 };
    let (mut outer, mut inner) = (0, 0);
    // SAFETY: `openpty` writes two new descriptors.
    let [outer, inner] = unsafe {
        assert_eq!(libc::openpty(&mut outer, &mut inner, null_mut(), null(), &size), 0);
        [outer, inner].map(|number| File::from_raw_fd(number).try_clone().unwrap())
    };
    let mut command = run.command(program);
    let copy = || inner.try_clone().unwrap();
    command.args(arguments).stdin(copy()).stdout(copy()).stderr(copy());
    // SAFETY: these calls are safe after a fork. The alarm outlasts `exec`, and ends a hang.
    unsafe {
        command.pre_exec(|| {
            libc::setsid();
            libc::ioctl(0, libc::TIOCSCTTY, 0);
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            libc::alarm(120);
            Ok(())
        })
    };
    (command.spawn().unwrap(), BufReader::new(outer))
}

fn line(from: &mut impl BufRead) -> String {
    let mut line = String::new();
    from.read_line(&mut line).unwrap();
    line.trim_end().to_owned()
}

#[test]
fn a_terminal_is_a_terminal() {
    let run = Run::whole(&[]);
    for (program, arguments, start) in [
        ("stty", &["size"][..], "33 111"),
        ("tty", &[], "/dev/pts/"),
        ("bash", &["-c", "[ -t 0 ] && [ -t 1 ] && echo both"], "both"),
    ] {
        let (mut child, mut terminal) = on_terminal(&run, program, arguments);
        assert!(line(&mut terminal).starts_with(start), "{program}");
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn a_terminal_cannot_be_typed_into_or_taken_over() {
    let (run, program) = (Run::whole(&[]), c_program("gcc", "confined.c", &[]));
    let (mut child, mut terminal) = on_terminal(&run, program.to_str().unwrap(), &["terminal"]);
    assert_eq!(line(&mut terminal), "done");
    assert!(child.wait().unwrap().success());
}

#[test]
fn control_c_kills_or_is_handled() {
    let spin = "echo ready; while :; do :; done";
    let handled = format!("trap 'exit 9' INT; {spin}");
    let run = Run::whole(&[]);
    for (script, expected) in [(spin, (None, Some(libc::SIGINT))), (&handled, (Some(9), None))] {
        let (mut child, mut terminal) = on_terminal(&run, "dash", &["-c", script]);
        assert_eq!(line(&mut terminal), "ready");
        terminal.get_mut().write_all(b"\x03").unwrap();
        let status = child.wait().unwrap();
        assert_eq!((status.code(), status.signal()), expected);
    }
}

#[test]
fn a_person_is_told_of_the_denial_before_a_failure() {
    let run = Run::native().env("BULKHEAD_CACHE", bulkhead_tests::cache());
    run.write("file", "text");
    let bulkhead = bulkhead_tests::bulkhead();
    let (mut child, mut terminal) =
        on_terminal(&run, bulkhead.to_str().unwrap(), &["exec", "cat", "file"]);
    assert_eq!(line(&mut terminal), "cat: file: Permission denied");
    assert!(line(&mut terminal).ends_with("/file\""));
    assert!(line(&mut terminal).contains("--read would allow it"));
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_eq!(
        run.output(bulkhead, &["exec", "cat", "file"]).stderr,
        "cat: file: Permission denied\n"
    );
}

#[test]
fn a_reader_that_leaves_sends_sigpipe() {
    let run = Run::whole(&[]);
    let mut child = run.command("yes").stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(line(&mut BufReader::new(child.stdout.take().unwrap())), "y");
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGPIPE));
}

#[test]
fn closing_a_pipe_ends_it_while_the_program_runs() {
    let run = Run::whole(&[]);
    let mut command = run.command("bash");
    command.args(["-c", "echo last; exec >&-; read -t 60 status; exit $status"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut all = String::new();
    child.stdout.take().unwrap().read_to_string(&mut all).unwrap();
    child.stdin.take().unwrap().write_all(b"4\n").unwrap();
    assert_eq!((all.as_str(), child.wait().unwrap().code()), ("last\n", Some(4)));
}

#[test]
fn inherited_descriptors_and_signals() {
    let run = Run::native().env("BULKHEAD_CACHE", bulkhead_tests::cache());
    let run = run.env("B", bulkhead_tests::bulkhead());
    for (script, expected) in [
        ("$B exec --read /dev/fd/5 cat /dev/fd/5 5< <(echo lent)", "lent\n"),
        (
            "$B exec cat /dev/fd/5 5< <(echo kept) 2>&1",
            "cat: /dev/fd/5: No such file or directory\n",
        ),
        ("$B exec --log log cat 2>&1 <&- | head -1", "cat: -: Bad file descriptor\n"),
        ("$B exec --log log echo lost >&- 2>&-; echo $?; cat log", "1\n"),
        ("trap '' USR1; $B exec dash -c 'kill -USR1 $$; echo ignored'", "ignored\n"),
    ] {
        assert_eq!(run.output("bash", &["-c", script]).text(), expected, "{script}");
    }
}
