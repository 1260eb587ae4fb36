//! Reads what `--log` wrote.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::io::ErrorKind;
use std::path::Path;
use std::{fmt, fs};

#[derive(Clone, Debug, Default)]
pub struct Log(Vec<Value>);

impl Log {
    /// A file that was never written is an empty log.
    pub fn read(path: &Path) -> Result<Self> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let parse = |line| serde_json::from_str(line).with_context(|| format!("log line {line:?}"));
        text.lines().map(parse).collect::<Result<_>>().map(Self)
    }

    /// The lines whose `event` is `kind`.
    pub fn events(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|line| line["event"] == kind).collect()
    }

    /// The calls of every process that has exited.
    pub fn calls(&self) -> u64 {
        self.events("exit").iter().filter_map(|exit| exit["calls"].as_u64()).sum()
    }

    /// The calls of one process, if it has exited.
    pub fn calls_of(&self, pid: u32) -> Option<u64> {
        self.events("exit").iter().find(|exit| exit["pid"] == pid)?["calls"].as_u64()
    }

    pub fn shows_sealing(&self) -> bool {
        self.events("start").iter().any(|start| start["level"] == "sealed")
    }

    /// [`Self::calls`], if the log shows that a library was sealed, was called and never faulted.
    pub fn clean_calls(&self) -> Result<u64> {
        ensure!(self.shows_sealing(), "the log shows no sealed library:\n{self}");
        ensure!(self.events("fault").is_empty(), "the sealed library faulted:\n{self}");
        ensure!(self.calls() > 0, "the log shows no call into the sealed library:\n{self}");
        Ok(self.calls())
    }
}

/// The first lines, which is where a run goes wrong.
impl fmt::Display for Log {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().take(20).try_for_each(|line| writeln!(out, "{line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::Log;
    use serde_json::json;

    #[test]
    fn proof_needs_a_sealed_start_and_calls_and_no_fault() {
        let start = || json!({"event": "start", "level": "sealed"});
        let exit = |calls: u64| json!({"event": "exit", "calls": calls});
        assert_eq!(Log(vec![start(), exit(0), exit(2), exit(3)]).clean_calls().unwrap(), 5);
        assert!(Log(vec![exit(2)]).clean_calls().is_err());
        assert!(Log(vec![start(), exit(0)]).clean_calls().is_err());
        assert!(Log(vec![start(), json!({"event": "fault"}), exit(2)]).clean_calls().is_err());
    }
}
