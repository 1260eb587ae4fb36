//! Compiles the C programs in `drivers/`, and asks them for rounds.

use crate::cores::Core;
use crate::harness;
use anyhow::{Context, Result, anyhow, ensure};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use tempfile::NamedTempFile;

/// A file of `drivers/`, carried in the command.
#[derive(Clone, Copy)]
pub struct Source {
    pub path: &'static str,
    pub text: &'static str,
}

macro_rules! source {
    ($path:literal) => {
        $crate::driver::Source {
            path: $path,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/drivers/", $path)),
        }
    };
}
pub(crate) use source;

pub struct Compiler<'a> {
    directory: &'a Path,
}

impl<'a> Compiler<'a> {
    /// Compiles what every driver shares.
    pub fn new(directory: &'a Path) -> Result<Self> {
        harness::find_program("cc").map_err(|_| {
            anyhow!("there is no C compiler; run `apt-get install gcc libc6-dev` as root")
        })?;
        let compiler = Self { directory };
        for source in [source!("workload.h"), source!("workload.c"), source!("rounds.c")] {
            compiler.write(source)?;
        }
        compiler.run(&["-c", "workload.c", "rounds.c"])?;
        Ok(compiler)
    }

    pub fn write(&self, source: Source) -> Result<PathBuf> {
        let path = self.directory.join(source.path);
        fs::create_dir_all(path.parent().unwrap_or(self.directory))?;
        fs::write(&path, source.text)?;
        Ok(path)
    }

    pub fn run(&self, arguments: &[&str]) -> Result<()> {
        let mut cc = Command::new("cc");
        harness::output(cc.current_dir(self.directory).arg("-O2").args(arguments)).map(drop)
    }

    /// Returns the program's path.
    pub fn link(&self, workload: Source, flags: &[&str]) -> Result<PathBuf> {
        let program = self.write(workload)?.with_extension("");
        let name = workload.path.trim_end_matches(".c");
        self.run(&[&[workload.path, "workload.o", "rounds.o", "-o", name], flags].concat())?;
        Ok(program)
    }
}

pub struct Round {
    pub wall: Duration,
    pub cpu: Duration,
    pub checksum: String,
}

/// A running driver. Dropping it stops it.
pub struct Driver {
    child: Child,
    replies: BufReader<ChildStdout>,
    errors: NamedTempFile,
    /// What its first pass gave, and every later round must give.
    pub checksum: String,
    /// All that it has run.
    pub passes: u64,
}

impl Driver {
    /// Returns after the first pass.
    pub fn start(mut command: Command, input: &[u8]) -> Result<Self> {
        let errors = NamedTempFile::new()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.reopen()?);
        let spawn = || command.spawn().with_context(|| format!("cannot run {command:?}"));
        let mut child = Core::Work.run(spawn)?;
        let replies = BufReader::new(child.stdout.take().context("the driver has no output")?);
        let mut driver = Self { child, replies, errors, checksum: String::new(), passes: 1 };
        let request = [format!("{}\n", input.len()).as_bytes(), input, b"1\n"].concat();
        driver.checksum = driver.ask(&request)?.checksum;
        Ok(driver)
    }

    pub fn round(&mut self, passes: u64) -> Result<Round> {
        let round = self.ask(format!("{passes}\n").as_bytes())?;
        ensure!(round.checksum == self.checksum, "the checksum changed between rounds");
        self.passes += passes;
        Ok(round)
    }

    /// Whether the CPU may run the stock code of a file whose name starts with `name`.
    pub fn runs_natively(&self, name: &str) -> Result<bool> {
        let path = format!("/proc/{}/maps", self.child.id());
        let maps = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let mut code = maps.lines().filter(|line| line.split(' ').nth(1).is_some_and(is_code));
        Ok(code.any(|line| line.rsplit_once('/').is_some_and(|(_, file)| file.starts_with(name))))
    }

    /// Lets it exit, which it must do cleanly.
    pub fn finish(mut self) -> Result<()> {
        let status = self.child.wait()?;
        ensure!(status.success(), "the driver failed ({status}):\n{}", self.last_errors());
        Ok(())
    }

    fn ask(&mut self, request: &[u8]) -> Result<Round> {
        let mut reply = String::new();
        let mut requests = self.child.stdin.as_ref().context("the driver has ended")?;
        // A driver that has died takes no request, and its errors say more than ours.
        if requests.write_all(request).is_ok() {
            self.replies.read_line(&mut reply)?;
        }
        parse(&reply).with_context(|| format!("the driver gave no result:\n{}", self.last_errors()))
    }

    fn last_errors(&self) -> String {
        let errors = fs::read(&self.errors).unwrap_or_default();
        String::from_utf8_lossy(&errors[errors.len().saturating_sub(2000)..]).into_owned()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Either `finish` has reaped it, or an error is already on its way.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn is_code(permissions: &str) -> bool {
    permissions.contains('x')
}

fn parse(reply: &str) -> Option<Round> {
    let mut words = reply.split_whitespace();
    let mut time = || words.next()?.parse().ok().map(Duration::from_nanos);
    Some(Round { wall: time()?, cpu: time()?, checksum: words.next()?.to_owned() })
}
