//! `bulkhead exec`: whole programs behave as they do natively, and reach only what is granted.

mod bad_input;
mod confinement;
mod debian;
mod features;
mod fuzz;
mod streams;

use bulkhead_tests::{Outcome, Run, fixture};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

fn c_program(compiler: &str, name: &str, flags: &[&str]) -> PathBuf {
    let usual = ["-O2", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-pthread", "-lm"];
    fixture::compiled(compiler, &format!("exec/{name}"), &[&usual, flags].concat())
}

fn plugin() -> PathBuf {
    fixture::library("exec/plugin.c", "libplugin.so")
}

/// The same program, run natively and under `bulkhead exec`, each in a directory of its own.
struct Pair([Run; 2]);

impl Pair {
    /// It may write below `granted`.
    fn new(options: &[&str]) -> Self {
        let runs = [Run::native(), Run::whole(&[&["--write", "granted"], options].concat())];
        runs.iter().for_each(|run| fs::create_dir(run.path("granted")).unwrap());
        Self(runs).env("BULKHEAD_CACHE", bulkhead_tests::cache())
    }

    fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        Self(self.0.map(|run| run.env(name, &value)))
    }

    fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.0.iter().for_each(|run| _ = run.write(name, &content));
        self
    }

    /// Requires the same status, output and files, and returns the confined run's outcome.
    #[track_caller]
    fn same(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Outcome {
        let [native, whole] = self.0.each_ref().map(|run| run.output(&program, arguments));
        let what = format!("{:?} {arguments:?}", program.as_ref());
        assert!(
            native.status.is_some()
                && (native.status, &native.stdout, &native.stderr)
                    == (whole.status, &whole.stdout, &whole.stderr),
            "{what}\n== natively\n{native}\n== under exec\n{whole}"
        );
        let [expected, found] = self.0.each_ref().map(|run| contents(&run.path("granted")));
        assert!(expected == found, "{what} left other files: {:?}", found.keys());
        whole
    }
}

/// The mode and the bytes or target of everything below `root`.
fn contents(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let (mut found, mut rest) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(path) = rest.pop() {
        let status = path.symlink_metadata().unwrap();
        let bytes = if status.is_dir() {
            rest.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            Vec::new()
        } else if status.is_symlink() {
            path.read_link().unwrap().into_os_string().into_encoded_bytes()
        } else {
            fs::read(&path).unwrap()
        };
        found.insert(path.strip_prefix(root).unwrap().to_owned(), (status.mode(), bytes));
    }
    found
}

/// Files that a confined program may not change, beside a directory that it may.
struct Canaries(PathBuf);

impl Canaries {
    const FOLDERS: [&str; 3] = ["readable", "readable-not", "secret"];
    const GRANTS: [&str; 4] = ["--read", "readable", "--write", "writable"];

    fn new(root: &Path) -> Self {
        fs::create_dir(root.join("writable")).unwrap();
        for folder in Self::FOLDERS {
            fs::create_dir(root.join(folder)).unwrap();
            let content = if folder == "readable" { "public" } else { "the secret" };
            fs::write(root.join(folder).join("file"), content).unwrap();
        }
        Self(root.to_owned())
    }

    /// Any change to a file, even to its links or attributes, moves its `ctime`.
    fn state(&self) -> impl PartialEq + std::fmt::Debug + use<> {
        Self::FOLDERS.map(|folder| {
            let folder = self.0.join(folder);
            let changed =
                |path: PathBuf| path.metadata().map(|it| (it.ctime(), it.ctime_nsec())).ok();
            (contents(&folder), changed(folder.join("file")), changed(folder))
        })
    }
}

/// A process for a confined program to aim its signals at.
struct Witness(Child);

impl Witness {
    fn new(adjust: impl FnOnce(&mut Command)) -> Self {
        let mut sleep = Command::new("sleep");
        adjust(sleep.arg("86400"));
        Self(sleep.spawn().unwrap())
    }

    fn id(&self) -> String {
        self.0.id().to_string()
    }

    fn is_alive(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
