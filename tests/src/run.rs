//! Starts programs, natively or with libz sealed.

use crate::harness::{self, Launcher};
use crate::{Log, Outcome, fixture};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// A way to start programs, with a directory and a log of its own.
pub struct Run {
    scratch: TempDir,
    launcher: Launcher,
    patience: Duration,
    is_sealed: bool,
}

impl Run {
    pub fn native() -> Self {
        let scratch = harness::scratch().unwrap();
        Self {
            scratch,
            launcher: Launcher::native(),
            patience: Duration::from_secs(120),
            is_sealed: false,
        }
    }

    /// `bulkhead run --isolate libz`
    pub fn sealed() -> Self {
        Self::with_options(&["--isolate", "libz"])
    }

    /// `bulkhead run OPTIONS`
    pub fn with_options(options: &[&str]) -> Self {
        Self::native().seal(options)
    }

    /// `bulkhead exec OPTIONS`
    pub fn whole(options: &[&str]) -> Self {
        let mut run = Self::native();
        let log = run.path("log.jsonl");
        let logging = ["--log", log.to_str().unwrap()];
        let logging = logging.iter().filter(|_| !options.contains(&"--log"));
        run.launcher = Launcher::whole(&crate::bulkhead()).with_options(logging.chain(options));
        run.env("BULKHEAD_CACHE", crate::cache())
    }

    /// Seals libz with a policy that also holds `settings`, such as `deadline = "1s"`.
    pub fn with_policy(settings: &str) -> Self {
        Self::with_policy_for("libz", settings)
    }

    pub fn with_policy_for(library: &str, settings: &str) -> Self {
        let run = Self::native();
        let policy = format!("[compartment.gzip]\nlibraries = [{library:?}]\n{settings}\n");
        let policy = run.write("policy.toml", policy);
        run.seal(&["--policy", policy.to_str().unwrap()])
    }

    fn seal(mut self, options: &[&str]) -> Self {
        self.launcher = Launcher::sealed(&crate::bulkhead(), &self.path("log.jsonl"), options);
        self.is_sealed = true;
        self.env("BULKHEAD_CACHE", crate::cache())
    }

    /// Puts [`fixture::faulty_zlib`] in the system's zlib's place.
    pub fn faulty(self) -> Self {
        self.library(&fixture::faulty_zlib())
    }

    /// Has the loader search this library's directory first.
    pub fn library(self, library: &Path) -> Self {
        self.env("LD_LIBRARY_PATH", library.parent().unwrap())
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.launcher.set_variable(name, value);
        self
    }

    /// How long a program may run before it is killed and counted as hung.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    pub fn launcher(&self) -> &Launcher {
        &self.launcher
    }

    /// A path in the directory in which programs start.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// What has been logged since the last program was given to [`Self::finish`].
    pub fn log(&self) -> Log {
        Log::read(&self.path("log.jsonl")).unwrap()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.launcher.command(program);
        command.current_dir(&self.scratch).stdin(Stdio::null());
        command
    }

    pub fn output(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Outcome {
        self.finish(self.command(program).args(arguments))
    }

    /// Runs a command to its end, with a fresh log.
    pub fn finish(&self, command: &mut Command) -> Outcome {
        if self.path("log.jsonl").exists() {
            fs::remove_file(self.path("log.jsonl")).unwrap();
        }
        let (stdout, stderr) = (self.path("stdout"), self.path("stderr"));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        let mut child = command.process_group(0).spawn().unwrap();
        let start = Instant::now();
        while child.try_wait().unwrap().is_none() && start.elapsed() < self.patience {
            thread::sleep(Duration::from_millis(2));
        }
        let status = child.try_wait().unwrap();
        if status.is_none() {
            // SAFETY: killpg reads no memory. The group is our own unreaped child's.
            unsafe { libc::killpg(child.id().cast_signed(), libc::SIGKILL) };
            child.wait().unwrap();
        }
        Outcome {
            pid: child.id(),
            status,
            stdout: fs::read(stdout).unwrap(),
            stderr: String::from_utf8_lossy(&fs::read(stderr).unwrap()).into_owned(),
            log: self.log(),
        }
    }
}
