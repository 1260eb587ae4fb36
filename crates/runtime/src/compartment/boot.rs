//! Loading a compartment's libraries, and building the contexts that host threads borrow.

use super::seat::Context;
use super::visit::Visit;
use super::{Compartment, Loaded};
use crate::broker::Request;
use crate::broker::libraries::Libraries;
use crate::cpu::Cpu;
use crate::error::Error;
use crate::fault::{Cause, Failure, Site};
use crate::loader::{self, Binary, Invocation, Start};
use crate::switch::Exit;
use crate::sys::{self, lock};
use crate::thread::{self, lane::Lane};
use crate::window::snapshot::Snapshot;
use crate::window::translation::Translation;
use bulkhead_abi::event::{Action, Event};
use bulkhead_abi::layout::{PAGE, RED_ZONE};
use bulkhead_abi::plan::{Export, File, Identity, Plan};
use bulkhead_abi::resident::Services;
use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const STACK_SIZE: u32 = 1 << 20;
const LOAN_AREA_SIZE: u32 = 512 << 10;
/// How long constructors may take where the policy sets no deadline, and the least where it does.
const SETUP_TIME: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(10);

/// The window's whole environment. Lazy binding would need `xrstor`. One heap that seldom shrinks
/// spares streams a page fault for each buffer.
const ENVIRONMENT: [&[u8]; 2] = [
    b"LD_BIND_NOW=1",
    b"GLIBC_TUNABLES=glibc.malloc.arena_max=1:glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x4000000",
];

const NO_CONTEXT: Failure = &Cause::NoRoom("another thread");

/// What the broker serves only while the runtime itself is setting something up.
pub enum Setup<'a> {
    Loading(&'a Libraries),
    /// Holds the new thread, and the address at which it starts, once `clone` has been called.
    Spawning(&'a mut Option<(Cpu, u32)>),
}

impl Setup<'_> {
    pub fn serve(&mut self, request: &Request, cpu: &Cpu) -> Option<sys::Result> {
        match self {
            Self::Loading(libraries) => libraries.serve(request),
            Self::Spawning(child @ None) if request.number == libc::SYS_clone => {
                let [_, stack, id_out, _, thread, _] = request.arguments;
                let mut new = Cpu::new(0, thread as u32);
                new.registers = cpu.registers;
                new.registers.rsp = stack;
                let start = new.finish_syscall(Ok(0));
                **child = Some((new, start));
                // Locks tell their owners apart by id, and no two threads have the same pointer.
                let id = (thread as u32 / PAGE) & 0xf_ffff | 1 << 29;
                Some(
                    request
                        .sandbox
                        .window
                        .write(id_out, id)
                        .map(|()| id.into())
                        .map_err(Into::into),
                )
            }
            Self::Spawning(_) => None,
        }
    }
}

fn path(text: &CStr) -> &Path {
    OsStr::from_bytes(text.to_bytes()).as_ref()
}

fn open(planned: &'static File) -> Result<Binary, Error> {
    let stock = path(&planned.path);
    let file = std::fs::File::open(stock).map_err(|cause| Error::file(stock, cause))?;
    let found = file.metadata().map_err(|cause| Error::file(stock, cause))?;
    if Identity::from(&found) != planned.identity {
        return Err(Error::Changed(stock.display().to_string()));
    }
    Ok(Binary { name: &planned.name, file, translation: Translation::open(path(&planned.image))? })
}

impl Compartment {
    pub(super) fn boot(&self, plan: &'static Plan) -> Result<(), Error> {
        let files = plan.libraries.iter().chain(&plan.dependencies);
        let libraries = Libraries::new(files.map(open).collect::<Result<_, _>>()?);
        let invocation = Invocation {
            arguments: &[self.name.as_bytes()],
            environment: &ENVIRONMENT,
            stack_size: STACK_SIZE,
        };
        let start = loader::load(
            &self.sandbox,
            &open(&plan.resident)?,
            Some(&open(&plan.loader)?),
            &invocation,
        )?;

        let library = plan.libraries[0].name.as_str();
        let site = Site {
            compartment: self.name,
            library,
            function: "its constructor",
            entry: 0,
            on_fault: Action::Stopped,
        };
        let loaded = self.visit(&site, |visit| visit.setting_up(|| visit.load(start, &libraries)));
        let loaded = loaded.map_err(|failure| failure.while_loading(library))?;
        let loaded = loaded.map_err(|cause| Error::Load { library: library.into(), cause })?;
        self.loaded.get_or_init(|| loaded);
        for file in self.libraries {
            let path = &file.path.to_string_lossy();
            (self.report)(&Event::Start {
                compartment: self.name,
                library: &file.name,
                path,
                level: "sealed",
            });
        }
        Ok(())
    }
}

impl Cause {
    pub fn while_loading(&self, library: &str) -> Error {
        let cause = match self {
            Self::Fault(_, detail) | Self::Lie(detail) => {
                format!("{detail}. Repair or replace the library")
            }
            Self::NoRoom(what) => {
                format!("there is no room for {what}. Raise `memory` in the policy")
            }
            Self::Rewound | Self::Stale => "another thread faulted in it meanwhile".into(),
        };
        Error::Load { library: library.into(), cause }
    }
}

impl Visit<'_> {
    /// Runs library code for the runtime's own ends, under a lock and so under a deadline.
    fn setting_up<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        let _building = lock(&self.compartment.building);
        thread::current().timer.start().map_err(|_| &Cause::NoRoom("a timer for its deadline"))?;
        let time = self
            .compartment
            .limits
            .deadline
            .map_or(SETUP_TIME.end, |deadline| deadline.max(SETUP_TIME.start));
        let left = self.presence.budget.replace(Some(time));
        self.presence.holds_lock.set(true);
        let result = work();
        self.presence.holds_lock.set(false);
        self.presence.budget.replace(left);
        result
    }

    /// The inner error is the window's loader's complaint.
    fn load(
        &self,
        mut start: Start,
        libraries: &Libraries,
    ) -> Result<Result<Loaded, String>, Failure> {
        let first_thread =
            self.park(&mut start.cpu, start.entry, start.stack, &mut Setup::Loading(libraries))?;
        let services: Services = self.window().read(start.cpu.registers.rdi)?;
        self.context.set(first_thread);

        let mut handles = Vec::new();
        for library in self.compartment.libraries {
            let name = self.lend_text(library.name.as_bytes())?;
            match self.call_with(services.open, &[name], Some(&mut Setup::Loading(libraries)))? {
                0 => {
                    let mut room = [0; 512];
                    let complaint = self.call_service(services.last_error, &[])?;
                    let complaint =
                        self.window().read_string(complaint.into(), &mut room)?.escape_ascii();
                    return Ok(Err(format!(
                        "{complaint}. Check the library and the policy's `memory`"
                    )));
                }
                handle => handles.push(handle),
            }
        }
        let spare = self.spawn(first_thread, &services)?;
        let handlers_spare = self.spawn(first_thread, &services)?;
        let snapshot = Snapshot::take(self.window(), &mut self.compartment.sandbox.memory());
        let snapshot = snapshot.map_err(|_| &Cause::NoRoom("its snapshot"))?;
        Ok(Ok(Loaded { services, handles, first_thread, spare, handlers_spare, snapshot }))
    }

    /// Gives this visit's seat a context. During loading there is none to give.
    #[cold]
    pub(super) fn find_context(&self) -> Result<(), Failure> {
        let Some(loaded) = self.compartment.loaded.get() else { return Ok(()) };
        let context = if thread::current().lane.get() == Some(Lane::FOR_HANDLERS) {
            loaded.handlers_spare
        } else if !self.compartment.spare_is_taken.swap(true, Relaxed) {
            loaded.spare
        } else {
            self.setting_up(|| self.spawn(loaded.first_thread, &loaded.services))?
        };
        self.seat.set_context(self.epoch(), context);
        self.context.set(context);
        Ok(())
    }

    /// Has the window's glibc build a thread, so that its thread block is the real thing.
    fn spawn(&self, first_thread: Context, services: &Services) -> Result<Context, Failure> {
        self.check_current()?;
        let stack = self.map_scratch(STACK_SIZE)?;
        let mut child = None;
        let arguments = [stack.start.into(), STACK_SIZE.into()];
        self.context.set(first_thread);
        self.call_with(services.spawn, &arguments, Some(&mut Setup::Spawning(&mut child)))?;
        let Some((mut cpu, start)) = child else {
            // If even this fails, the stack stays until the next rewind.
            let _ = self.compartment.sandbox.memory().unmap_scratch(self.window(), stack);
            return Err(NO_CONTEXT);
        };
        self.park(&mut cpu, start, stack, &mut Setup::Spawning(&mut None))
    }

    /// Runs a new thread until it parks.
    fn park(
        &self,
        cpu: &mut Cpu,
        start: u32,
        stack: Range<u32>,
        setup: &mut Setup,
    ) -> Result<Context, Failure> {
        let parked = self.run(cpu, start, Some(setup))? == Exit::Syscall;
        let stack_pointer = cpu.registers.stack_pointer().wrapping_sub(RED_ZONE);
        if !parked || !stack.contains(&stack_pointer) || cpu.thread == 0 {
            return Err(&Cause::Lie("a new thread did not start as it should"));
        }
        let live = stack_pointer / PAGE * PAGE..stack.end;
        self.compartment.sandbox.memory().keep(self.window(), live).map_err(|_| NO_CONTEXT)?;
        let loans = self.map_scratch(LOAN_AREA_SIZE)?;
        Ok(Context {
            thread: cpu.thread,
            stack_pointer,
            loans_start: loans.start,
            loans_end: loans.end,
        })
    }

    fn map_scratch(&self, len: u32) -> Result<Range<u32>, Failure> {
        self.compartment.sandbox.memory().map_scratch(self.window(), len).map_err(|_| NO_CONTEXT)
    }

    fn loaded(&self) -> Result<&Loaded, Failure> {
        self.compartment.loaded.get().ok_or(&Cause::NoRoom("a name this long"))
    }

    pub(super) fn services(&self) -> Result<&Services, Failure> {
        Ok(&self.loaded()?.services)
    }

    /// The address of a function in one of the compartment's libraries, or zero.
    pub fn find(&self, library: &str, export: &Export) -> Result<u32, Failure> {
        let loaded = self.loaded()?;
        let mut handles = self.compartment.libraries.iter().zip(&loaded.handles);
        let Some((_, handle)) = handles.find(|(file, _)| file.name == library) else {
            return Ok(0);
        };
        let mark = self.mark();
        let name = self.lend_text(export.name.as_bytes())?;
        let version =
            export.version.as_ref().map_or(Ok(0), |version| self.lend_text(version.as_bytes()))?;
        let address = self.setting_up(|| {
            self.call_service(loaded.services.find, &[(*handle).into(), name, version])
        })?;
        self.end_loans_since(mark)?;
        Ok(address)
    }
}
