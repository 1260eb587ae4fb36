//! A whole program in one window. It has the process to itself, with its threads and signals.

mod calls;
mod events;
mod libraries;
mod limits;
mod memory;
mod reach;
mod report;
mod signal;
mod task;
mod threads;

pub use reach::{Inherited, real_path};

use crate::Reporter;
use crate::broker::files::Files;
use crate::error::Error;
use crate::loader::{self, Binary, Invocation};
use crate::sandbox::Sandbox;
use libraries::Libraries;
use report::Reports;
use std::convert::Infallible;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use task::Task;

/// The first thread's stack is as large as `ulimit -s` says, within these bounds.
const STACK_SIZES: [u64; 2] = [256 << 10, 1 << 30];

pub struct Program {
    /// An ELF file.
    pub path: PathBuf,
    pub interpreter: Option<PathBuf>,
    /// What `ps` shows: the name of the file that was asked for.
    pub name: OsString,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub inherited: Inherited,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Where its loader looks for libraries, besides the system's directories.
    pub library_directories: Vec<PathBuf>,
    /// The host's own files, which no grant reaches.
    pub private: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct Host {
    /// From an ELF file's bytes to the path of its translation.
    pub translate: fn(&[u8]) -> Result<PathBuf, String>,
    pub report: Reporter,
    /// Hears what Bulkhead may have had to do with it, just before the program ends in failure.
    pub explain: fn(&Trouble),
}

/// Something that a program would not have met natively.
#[derive(Clone, Debug)]
pub enum Trouble {
    /// It was denied a path that `flag` would grant.
    Grant { flag: &'static str, path: PathBuf },
    /// A mapping of this many bytes did not fit in the window.
    Room(u64),
    /// A library could not be loaded, for this reason.
    Library(String),
    /// It ran an instruction that cannot be confined, at this offset in this file.
    Instruction(&'static str, u32),
}

/// What the program's threads share.
struct Process {
    sandbox: Sandbox,
    files: Files,
    libraries: Libraries,
    actions: signal::Actions,
    reports: Reports,
    id: u32,
    stack_size: u64,
    /// The mappings that were made as threads' stacks.
    stacks: Mutex<Vec<Range<u64>>>,
    /// The place of the variables that only the loader is to see, until they are gone.
    loader_variables: AtomicU32,
}

/// Runs the program, and ends this process as the program ends. It returns only if it cannot start.
pub fn run(program: Program, host: Host) -> Error {
    let Err(error) = start(program, host);
    error
}

fn start(mut program: Program, host: Host) -> Result<Infallible, Error> {
    let files = reach::files(&mut program)?;
    let sandbox = Sandbox::new(None)?;
    let (actions, mask) = signal::take_over();
    let binary = libraries::open(&host, &program.path)?;
    let interpreter: Option<Binary> =
        program.interpreter.as_deref().map(|path| libraries::open(&host, path)).transpose()?;

    let variable =
        |(name, value): &(OsString, OsString)| [name.as_bytes(), value.as_bytes()].join(&b'=');
    let mut environment: Vec<Vec<u8>> = program.env.iter().map(variable).collect();
    if interpreter.is_some() {
        environment.extend(loader_variables(&program).map(Vec::from));
    }
    let stack_size = limits::get(libc::RLIMIT_STACK)[0].clamp(STACK_SIZES[0], STACK_SIZES[1]);
    let invocation = Invocation {
        arguments: &program.args.iter().map(|argument| argument.as_bytes()).collect::<Vec<_>>(),
        environment: &environment.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        stack_size: (stack_size as u32).next_multiple_of(bulkhead_abi::layout::PAGE),
    };
    let start = loader::load(&sandbox, &binary, interpreter.as_ref(), &invocation)?;

    let process = Box::leak(Box::new(Process {
        sandbox,
        files,
        libraries: Libraries::new(host),
        actions,
        reports: Reports::new(host, binary.name),
        id: crate::sys::process_id() as u32,
        stack_size,
        stacks: Mutex::default(),
        loader_variables: interpreter.as_ref().map_or(0, |_| start.environment_end - 16).into(),
    }));
    calls::set_name(&program.name);
    drop((binary, interpreter));
    let task = Task::new(process, signal::State::new(start.cpu.registers, start.entry), 0, mask);
    task.run(|| {}).map_err(|cause| Error::AddressSpace(cause.into()))?;
    threads::end_thread(0)
}

/// Lazy binding would need `xrstor`. Each of malloc's arenas takes 64 MiB of the window, and there
/// would be eight for each core. [`Process::hide_loader_variables`] needs there to be two.
fn loader_variables(program: &Program) -> [&'static str; 2] {
    let sets_arenas = program.env.iter().any(|(name, _)| name == "MALLOC_ARENA_MAX");
    ["LD_BIND_NOW=1", if sets_arenas { "LD_BIND_NOW=1" } else { "MALLOC_ARENA_MAX=8" }]
}

impl Process {
    /// The loader has read its variables by the time that it first names a file. They and the old
    /// end of the list become the new end, and an auxiliary entry that means nothing.
    fn hide_loader_variables(&self) {
        let at = self.loader_variables.swap(0, std::sync::atomic::Ordering::Relaxed);
        if at != 0 {
            // If the stack is gone, so are they.
            let _ = self.sandbox.window.write(at.into(), [0, libc::AT_IGNORE, 0]);
        }
    }
}

fn module_name(path: &Path) -> &'static str {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned().leak()
}
