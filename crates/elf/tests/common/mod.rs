//! Builds fixtures with the system's C compiler.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

pub struct Workshop(TempDir);

impl Workshop {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn cc(&self, output: &str, source: &str, flags: &str) -> PathBuf {
        let source = self.write(&format!("{output}.c"), source);
        let mut cc = Command::new("cc");
        cc.current_dir(&self.0).args(["-fPIC", "-Wl,--no-as-needed", "-o", output]).arg(source);
        stdout(cc.args(flags.split_whitespace()));
        self.path(output)
    }

    /// A library whose SONAME is its file name.
    pub fn library(&self, output: &str, source: &str, flags: &str) -> PathBuf {
        let soname = output.rsplit('/').next().unwrap();
        self.cc(output, source, &format!("-shared -Wl,-soname,{soname} {flags}"))
    }
}

pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}
