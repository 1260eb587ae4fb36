//! How a program ended, and the checks that most tests make of it.

use crate::Log;
use serde_json::Value;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

pub struct Outcome {
    pub pid: u32,
    /// `None` if it hung.
    pub status: Option<ExitStatus>,
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub log: Log,
}

impl Outcome {
    pub fn code(&self) -> Option<i32> {
        self.status?.code()
    }

    pub fn signal(&self) -> Option<i32> {
        self.status?.signal()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Standard output as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }

    #[track_caller]
    pub fn success(&self) -> &Self {
        assert_eq!(self.code(), Some(0), "{self}");
        self
    }

    /// It succeeded, and the log shows calls into a sealed library and no fault.
    #[track_caller]
    pub fn sealed_success(&self) -> &Self {
        self.success().log.clean_calls().unwrap();
        self
    }

    /// The log's one `fault` line.
    #[track_caller]
    pub fn only_fault(&self) -> &Value {
        match self.log.events("fault")[..] {
            [fault] => fault,
            _ => panic!("expected exactly one fault\n{self}"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let status = self.status.map_or("hung".to_owned(), |status| status.to_string());
        write!(
            out,
            "{status}\n-- stdout\n{:.2000}\n-- stderr\n{:.2000}",
            self.text(),
            self.stderr
        )?;
        write!(out, "\n-- log\n{}", self.log)
    }
}
