//! One way of starting programs: as they are, or under `bulkhead run` or `bulkhead exec`.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

#[derive(Clone, Debug, Default)]
pub struct Launcher {
    /// The words that come before the program.
    prefix: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
}

impl Launcher {
    pub fn native() -> Self {
        Self::default()
    }

    /// `bulkhead run --log LOG OPTIONS --`
    pub fn sealed(
        bulkhead: &Path,
        log: &Path,
        options: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Self {
        let mut prefix = vec![bulkhead.into(), "run".into(), "--log".into(), log.into()];
        prefix.extend(options.into_iter().map(|option| option.as_ref().to_owned()));
        prefix.push("--".into());
        Self { prefix, variables: Vec::new() }
    }

    /// `bulkhead exec --`
    pub fn whole(bulkhead: &Path) -> Self {
        Self { prefix: vec![bulkhead.into(), "exec".into(), "--".into()], variables: Vec::new() }
    }

    /// Adds options before the `--`.
    pub fn with_options(mut self, options: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let end = self.prefix.len().saturating_sub(1);
        self.prefix.splice(end..end, options.into_iter().map(|it| it.as_ref().to_owned()));
        self
    }

    pub fn set_variable(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.variables.push((name.into(), value.as_ref().to_owned()));
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match self.prefix.split_first() {
            Some((wrapper, arguments)) => {
                let mut command = Command::new(wrapper);
                command.args(arguments).arg(program);
                command
            }
            None => Command::new(program),
        };
        command.envs(self.variables.iter().cloned());
        command
    }
}
