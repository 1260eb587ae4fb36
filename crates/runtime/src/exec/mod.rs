//! A whole program in one window.

mod files;
mod grants;

use crate::backtrace::Frame;
use crate::broker::{self, Answer, DENIED, Request};
use crate::deadline::Budget;
use crate::error::Error;
use crate::fault::{Failure, Site, Trap, WILD_BRANCH};
use crate::loader::{self, Binary, Invocation};
use crate::sandbox::Sandbox;
use crate::signal::action::{self, Action};
use crate::switch::{self, Exit};
use crate::thread::presence::Presence;
use crate::window::translation::Translation;
use crate::{Reporter, signal, sys, thread};
use bulkhead_abi::event::{self, Event};
use files::Files;
use grants::Grants;
use object::LittleEndian;
use object::read::elf::{ElfFile64, ProgramHeader};
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, AtomicU64};

const STACK_SIZE: u32 = 8 << 20;
const COMPARTMENT: &str = "exec";

pub struct Program {
    pub path: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The libraries that it needs, which it may read.
    pub libraries: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct Host {
    /// From an ELF file's bytes to the path of its translation.
    pub translate: fn(&[u8]) -> Result<PathBuf, String>,
    pub report: Reporter,
}

impl Host {
    fn translation(&self, path: &Path, bytes: &[u8]) -> Result<Translation, Error> {
        let image = (self.translate)(bytes)
            .map_err(|cause| Error::file(path, std::io::Error::other(cause)))?;
        Translation::open(&image)
    }

    /// Also returns the file's interpreter.
    fn open(&self, path: &Path) -> Result<(Binary, Option<PathBuf>), Error> {
        let mut bytes = Vec::new();
        let mut file = File::open(path).map_err(|cause| Error::file(path, cause))?;
        file.read_to_end(&mut bytes).map_err(|cause| Error::file(path, cause))?;
        let translation = self.translation(path, &bytes)?;
        let interpreter = ElfFile64::<LittleEndian>::parse(&*bytes).ok().and_then(|elf| {
            let mut headers = elf.elf_program_headers().iter();
            headers.find_map(|header| {
                Some(OsStr::from_bytes(header.interpreter(LittleEndian, &*bytes).ok()??).into())
            })
        });
        Ok((Binary { name: module_name(path), file, translation }, interpreter))
    }
}

fn module_name(path: &Path) -> &'static str {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned().leak()
}

/// Runs the program, and ends this process as the program ends. It returns only if it cannot start.
pub fn run(program: Program, host: Host) -> Error {
    let Err(error) = start(&program, host);
    error
}

fn start(program: &Program, host: Host) -> Result<Infallible, Error> {
    let mut files = Files::new(Grants::new(program)?, host);
    let sandbox = Sandbox::new(None)?;
    signal::engage();
    let (binary, interpreter) = host.open(&program.path)?;
    let interpreter =
        interpreter.map(|path| host.open(&path)).transpose()?.map(|(binary, _)| binary);

    let variable =
        |(name, value): &(OsString, OsString)| [name.as_bytes(), value.as_bytes()].join(&b'=');
    let mut environment: Vec<Vec<u8>> = program.env.iter().map(variable).collect();
    // Lazy binding would need `xrstor`.
    environment.push(b"LD_BIND_NOW=1".into());
    let invocation = Invocation {
        arguments: &program.args.iter().map(|argument| argument.as_bytes()).collect::<Vec<_>>(),
        environment: &environment.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        stack_size: STACK_SIZE,
    };
    let start = loader::load(&sandbox, &binary, interpreter.as_ref(), &invocation)?;
    let (mut cpu, mut address) = (start.cpu, start.entry);

    let thread = thread::current();
    thread.prepare().map_err(|cause| Error::AddressSpace(cause.into()))?;
    let presence = Presence {
        state: &AtomicU8::new(0),
        epoch: &AtomicU64::new(0),
        entered_in: 0,
        budget: Budget::new(None),
        holds_lock: false.into(),
        caller: None,
    };
    // SAFETY: this function does not return from here on.
    unsafe { thread.set_presence(Some(&presence)) };
    let site = Site {
        compartment: COMPARTMENT,
        library: binary.name,
        function: "the program",
        entry: 0,
        on_fault: event::Action::Stopped,
    };
    let crash = |(failure, frame): (Failure, Frame), signal: i32| -> ! {
        (host.report)(&Event::Fault(failure.describe(&sandbox, &site, frame)));
        die_of(signal)
    };
    let pid = sys::process_id() as u32;
    loop {
        let Some(target) = sandbox.code.target(address) else {
            crash((WILD_BRANCH, cpu.frame(0)), libc::SIGSEGV)
        };
        // SAFETY: the thread is prepared and present.
        match unsafe { switch::enter(&sandbox, &mut cpu, target) } {
            Exit::Syscall => {}
            Exit::Return | Exit::Callback => crash((WILD_BRANCH, cpu.frame(0)), libc::SIGSEGV),
            Exit::Interrupted => {
                let trap = thread.trap.replace(Trap::NONE);
                crash(trap.diagnose(&sandbox), trap.signal)
            }
        }
        let request = Request::new(&sandbox, &presence, &cpu, pid);
        let outcome =
            match files.serve(&request).map_or_else(|| request.serve(&mut cpu), Answer::Reply) {
                Answer::Reply(outcome) => outcome,
                Answer::Exit(status) => std::process::exit(status),
                Answer::Raise(signal) => die_of(signal),
                Answer::Denied => {
                    let request = broker::name(request.number);
                    (host.report)(&Event::Denied {
                        compartment: COMPARTMENT,
                        function: site.function,
                        request,
                        path: None,
                    });
                    Err(DENIED)
                }
            };
        address = cpu.finish_syscall(outcome);
    }
}

fn die_of(signal: i32) -> ! {
    action::kernel(signal, Some(&Action::default()));
    signal::mask::replace(0);
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(signal) };
    std::process::exit(128 + (signal & 0x7f))
}
