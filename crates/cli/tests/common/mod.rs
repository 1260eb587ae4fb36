//! A private installation of the command, with a mock runtime and a cache of its own.

#![allow(dead_code, reason = "each test file uses a part")]

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use tempfile::TempDir;

pub const NOBODY: u32 = 65534;

/// Every call returns 42, which tells a stand-in from the real library.
const RUNTIME: &str = "void bulkhead_attach(void) {} int bulkhead_call(void) { return 42; }";
const CALLER: &str = "int answer(void); int main(void) { return answer(); }";

pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        chmod(site.0.path(), 0o755);
        // In a child, so that no other test's fork inherits the copy while it is open for writing.
        site.tool("cp", &[env!("CARGO_BIN_EXE_bulkhead"), "bulkhead"]);
        site.cc("libbulkhead.so", RUNTIME, "-shared");
        site
    }

    /// Also has `libanswer.so.1`, its contract `answer.h`, and `main`, which exits with its answer.
    pub fn with_library() -> Self {
        let site = Self::new();
        site.library("libanswer.so.1", "int answer(void) { return 1; }", "");
        site.write(
            "answer.h",
            "library \"libanswer.so.1\";\nint answer(void);\nint absent(void);\n",
        );
        site.cc("main", CALLER, "libanswer.so.1 -Wl,-rpath,$ORIGIN");
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn executable(&self, name: &str, content: impl AsRef<[u8]>) {
        self.write("draft", content);
        self.tool("install", &["-m755", "draft", name]);
    }

    pub fn cc(&self, output: &str, source: &str, flags: &str) {
        self.write("source.c", source);
        let fixed = ["-fPIC", "-Wl,--no-as-needed", "source.c", "-o", output];
        self.tool("cc", &fixed.into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>());
        chmod(&self.path(output), 0o755);
    }

    pub fn library(&self, soname: &str, source: &str, flags: &str) {
        self.cc(soname, source, &format!("-shared -Wl,-soname,{soname} {flags}"));
    }

    pub fn tool(&self, program: &str, args: &[&str]) {
        let output = self.command(program).args(args).output().unwrap();
        assert!(output.status.success(), "{program}: {output:?}");
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.0).env_clear().env("PATH", "/usr/bin:/bin");
        command.env("BULKHEAD_CACHE", self.path("cache"));
        command
    }

    /// `bulkhead` with the words of `line`.
    pub fn bulkhead(&self, line: &str) -> Command {
        let mut command = self.command(self.path("bulkhead"));
        command.args(line.split_whitespace());
        command
    }

    /// Runs a shell script, which finds the command as `./bulkhead`.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", script]);
        command
    }

    /// The cache's files whose names begin with `prefix`.
    pub fn entries(&self, prefix: &str) -> Vec<PathBuf> {
        let entries = self.path("cache").read_dir().unwrap().map(Result::unwrap);
        let wanted =
            entries.filter(|entry| entry.file_name().to_str().unwrap().starts_with(prefix));
        let mut paths: Vec<_> = wanted.map(|entry| entry.path()).collect();
        paths.sort();
        paths
    }
}

pub fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Returns standard output and standard error.
#[track_caller]
pub fn exits(status: i32, command: &mut Command) -> (String, String) {
    let Output { status: actual, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    assert_eq!(actual.code(), Some(status), "{command:?}: {actual}\n{stdout}\n{stderr}");
    (stdout, stderr)
}

/// The message must give `cause`, then a next step.
#[track_caller]
pub fn fails(status: i32, command: &mut Command, cause: &str) {
    let (stdout, stderr) = exits(status, command);
    assert_eq!(stdout, "");
    assert!(stderr.starts_with("bulkhead: ") && stderr.contains(cause), "no {cause} in {stderr}");
    assert!(stderr.lines().count() > 1 || stderr.contains("; "), "no next step in {stderr}");
}

#[track_caller]
pub fn refuses(command: &mut Command, cause: &str) {
    fails(bulkhead_abi::REFUSED, command, cause);
}

/// Says so, past the test harness's capture, when a test cannot run.
pub fn is_root() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        io::stderr().write_all(b"skipped: only root can change user or capabilities\n").unwrap();
    }
    is_root
}
