//! Finds the program to start, and refuses one that the loader would not protect.

use crate::failure::{CannotStart, refusal};
use anyhow::Result;
use bulkhead_elf::{ElfFile, Error, LOADER_NAME, MappedFile};
use rustix::fs::{Access, Mode};
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The kernel's limits on scripts.
const MAX_SCRIPT_DEPTH: usize = 5;
const MAX_FIRST_LINE: usize = 255;
/// What `execvp` searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

pub struct Program {
    /// The file to give `execve`.
    pub path: PathBuf,
    /// That file, or the interpreter that it leads to, under its real path.
    pub elf: ElfFile,
    /// The scripts on the way there.
    pub scripts: Vec<PathBuf>,
    /// The arguments that `elf` gets.
    pub args: Vec<OsString>,
}

impl Program {
    /// `command` is the program's name and then its arguments.
    pub fn find(command: &[OsString]) -> Result<Self> {
        let path = look_up(&command[0])?;
        let (mut current, mut scripts, mut args) = (path.clone(), Vec::new(), command.to_vec());
        while scripts.len() <= MAX_SCRIPT_DEPTH {
            let file = MappedFile::open(&current.canonicalize()?)?;
            let Some(line) = first_line(file.bytes()) else {
                return Ok(Self { path, elf: as_elf(file)?, scripts, args });
            };
            let words = interpreter_words(line);
            let interpreter = PathBuf::from(&words[0]);
            if line.ends_with(b"\r") && !interpreter.exists() {
                return Err(CannotStart::NotFound(refusal!(
                    "the #! line of {current:?} ends in a carriage return",
                    "Save the script with Unix line endings.",
                ))
                .into());
            }
            check_executable(&interpreter).map_err(|error| {
                cannot_start(&format!("{interpreter:?}, the interpreter of {current:?}"), error)
            })?;
            args.splice(..1, words.into_iter().chain([current.clone().into()]));
            scripts.push(std::mem::replace(&mut current, interpreter));
        }
        Err(CannotStart::NotExecutable(refusal!(
            "{path:?} leads through more than {MAX_SCRIPT_DEPTH} scripts",
            "Name a real program in its #! line.",
        ))
        .into())
    }

    /// Refuses a program whose loader would ignore `LD_PRELOAD` and `LD_AUDIT`.
    pub fn check_protectable(&self) -> Result<()> {
        let path = self.elf.path();
        if self.elf.name() == LOADER_NAME {
            return Err(refusal!(
                "{path:?} is the loader, so Bulkhead cannot tell which program it would start",
                "Name the program itself, with LD_LIBRARY_PATH in place of --library-path.",
            ));
        }
        let Some(loader) = &self.elf.links.interpreter else {
            return Err(refusal!(
                "{path:?} is statically linked, so it loads no library that could be isolated",
                "Use a dynamically linked build of it.",
            ));
        };
        if !loader.ends_with(LOADER_NAME) {
            return Err(refusal!(
                "{path:?} uses the loader {loader:?}, and Bulkhead supports only glibc's",
                "Use a build of it for glibc.",
            ));
        }
        self.check_unprivileged("so the loader would start it unprotected")
    }

    /// `trouble` says what is wrong with its having privileges.
    pub fn check_unprivileged(&self, trouble: &str) -> Result<()> {
        let path = self.elf.path();
        let mode = Mode::from_raw_mode(self.elf.file.metadata.mode());
        let privilege = if mode.contains(Mode::SUID) {
            "is setuid"
        } else if mode.contains(Mode::SGID | Mode::XGRP) {
            "is setgid"
        } else if rustix::fs::getxattr(path, "security.capability", &mut [0u8; 0]).is_ok() {
            "has file capabilities"
        } else {
            return Ok(());
        };
        Err(refusal!(
            "{path:?} {privilege}, {trouble}",
            "Run a plain copy of it, as a user who already has the rights that it needs.",
        ))
    }
}

/// Searches as `execvp` does: a file that cannot be run counts only if no later one can.
fn look_up(name: &OsStr) -> Result<PathBuf, CannotStart> {
    let failed = |error| cannot_start(&format!("{name:?}"), error);
    if name.is_empty() || name.as_bytes().contains(&b'/') {
        return check_executable(name.as_ref()).map(|()| name.into()).map_err(failed);
    }
    let mut denied = None;
    for directory in env::split_paths(&env::var_os("PATH").unwrap_or(DEFAULT_PATH.into())) {
        let path = directory.join(name);
        match check_executable(&path) {
            Ok(()) => return Ok(path),
            Err(error) if path.exists() => denied = denied.or(Some((path, error))),
            Err(_) => {}
        }
    }
    Err(match denied {
        Some((path, error)) => cannot_start(&format!("{path:?}"), error),
        None => CannotStart::NotFound(refusal!(
            "the program {name:?} was not found in PATH",
            "Install it, or give its full path.",
        )),
    })
}

fn check_executable(path: &Path) -> io::Result<()> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(rustix::fs::access(path, Access::EXEC_OK)?)
}

pub fn cannot_start(what: &str, error: io::Error) -> CannotStart {
    match error.kind() {
        ErrorKind::NotFound => {
            CannotStart::NotFound(refusal!("cannot run {what}: {error}", "Check the path."))
        }
        _ => CannotStart::NotExecutable(refusal!(
            "cannot run {what}: {error}",
            "Check that it is a program, and that you may execute it.",
        )),
    }
}

fn as_elf(file: MappedFile) -> Result<ElfFile> {
    ElfFile::new(file).map_err(|failure| match (&failure.error, &failure.path) {
        (Error::NotElf, path) => CannotStart::NotExecutable(refusal!(
            "{path:?} is not an ELF file, and does not begin with #!",
            "If it is a script, put its interpreter before it; if not, reinstall it.",
        ))
        .into(),
        _ => failure.into(),
    })
}

/// What follows `#!`.
fn first_line(bytes: &[u8]) -> Option<&[u8]> {
    let start = bytes[..bytes.len().min(MAX_FIRST_LINE)].strip_prefix(b"#!")?;
    start.split(|byte| b"\n\0".contains(byte)).next()
}

/// The interpreter, then the rest of the line as one argument, as the kernel splits it.
fn interpreter_words(line: &[u8]) -> Vec<OsString> {
    let is_blank = |byte: &u8| b" \t".contains(byte);
    let trim = |text: &[u8]| {
        let start = text.iter().take_while(|byte| is_blank(byte)).count();
        let end = text.iter().rposition(|byte| !is_blank(byte)).map_or(start, |last| last + 1);
        OsStr::from_bytes(&text[start..end]).to_owned()
    };
    trim(line).as_bytes().splitn(2, is_blank).map(trim).collect()
}
