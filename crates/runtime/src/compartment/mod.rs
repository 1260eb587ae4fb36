//! A window that holds libraries, with the seats from which host threads call into it.

mod boot;
mod callback;
mod loan;
mod rewind;
mod run;
mod seat;
mod visit;

pub use loan::Room;
pub use rewind::Caller;
pub use run::{Arguments, NO_CALLBACKS};
pub use visit::Visit;

use crate::Reporter;
use crate::deadline::Allowance;
use crate::error::Error;
use crate::fork::HeldLocks;
use crate::gate::{Lasting, Objects};
use crate::sandbox::Sandbox;
use crate::sys::lock;
use crate::thread::lane::Lane;
use crate::window::snapshot::Snapshot;
use bulkhead_abi::plan::{File, Limits, Plan};
use bulkhead_abi::resident::Services;
use seat::{Context, Seats};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock};

pub struct Compartment {
    pub name: &'static str,
    pub limits: Limits,
    allowance: Allowance,
    pub sandbox: Sandbox,
    pub objects: Mutex<Objects>,
    pub lasting: Mutex<Lasting>,
    pub(crate) held_for_fork: HeldLocks,
    pub report: Reporter,
    libraries: &'static [File],
    /// Even while the window is sound; odd from a fault to the end of the rewind.
    epoch: AtomicU64,
    pub(crate) rewinding: Mutex<()>,
    /// Held while the first thread's context builds another.
    pub(crate) building: Mutex<()>,
    seats: Seats,
    spare_is_taken: AtomicBool,
    /// The process id that the window sees. Generators of random numbers reseed when it changes.
    pid: AtomicU32,
    faults: AtomicU64,
    denials: AtomicU64,
    loaded: OnceLock<Loaded>,
    next: OnceLock<&'static Compartment>,
}

/// What loading leaves, and a rewind returns to.
struct Loaded {
    services: Services,
    /// The loader's handle for each of the compartment's libraries.
    handles: Vec<u32>,
    first_thread: Context,
    /// For the first caller.
    spare: Context,
    /// For a signal handler, which could not build a context while the call that it interrupted
    /// held the window's heap.
    handlers_spare: Context,
    snapshot: Snapshot,
}

static FIRST: OnceLock<&'static Compartment> = OnceLock::new();
/// Held while a compartment is added.
pub(crate) static ADDING: Mutex<()> = Mutex::new(());

/// This process's compartments. They are never freed, and walking them takes no lock.
pub(crate) fn all() -> impl Iterator<Item = &'static Compartment> {
    std::iter::successors(FIRST.get().copied(), |compartment| compartment.next.get().copied())
}

impl Compartment {
    /// The compartment that holds the plan's library, which is loaded now if none does.
    pub fn for_plan(plan: &'static Plan, report: Reporter) -> Result<&'static Self, Error> {
        let _adding = lock(&ADDING);
        let wanted = plan.libraries.first().ok_or(Error::Plan)?;
        let holds = |other: &&Self| {
            other.name == plan.compartment
                && other
                    .libraries
                    .iter()
                    .any(|file| (&file.name, file.identity) == (&wanted.name, wanted.identity))
        };
        if let Some(existing) = all().find(holds) {
            return Ok(existing);
        }
        let new = Box::leak(Box::new(Self {
            name: &plan.compartment,
            limits: plan.limits,
            allowance: Allowance::new(plan.limits.deadline),
            sandbox: Sandbox::new(plan.limits.memory)?,
            objects: Mutex::default(),
            lasting: Mutex::default(),
            held_for_fork: HeldLocks::default(),
            report,
            libraries: &plan.libraries,
            epoch: AtomicU64::new(0),
            rewinding: Mutex::default(),
            building: Mutex::default(),
            seats: Seats::new().map_err(|cause| Error::AddressSpace(cause.into()))?,
            spare_is_taken: AtomicBool::new(false),
            pid: AtomicU32::new(0),
            faults: AtomicU64::new(0),
            denials: AtomicU64::new(0),
            loaded: OnceLock::new(),
            next: OnceLock::new(),
        }));
        new.change_pid();
        crate::signal::engage();
        new.boot(plan)?;
        all().last().map_or(&FIRST, |last| &last.next).get_or_init(|| new);
        Ok(new)
    }

    /// A child could count up to its sibling's pid, so each new one is drawn at random.
    fn change_pid(&self) {
        let drawn = crate::sys::random().map_or(self.pid.load(Relaxed) + 1, u32::from_le_bytes);
        self.pid.store(drawn >> 2 | 1 << 16, Relaxed);
    }
}

/// What a compartment has done in this process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub calls: u64,
    pub faults: u64,
}

/// Takes no lock. A forked child starts from zero.
pub fn counts(name: &str) -> Counts {
    let named = || all().filter(|compartment| compartment.name == name);
    let calls = |compartment: &'static Compartment| {
        Lane::all().map(|lane| compartment.seats[lane].calls.load(Relaxed))
    };
    Counts {
        calls: named().flat_map(calls).sum(),
        faults: named().map(|compartment| compartment.faults.load(Relaxed)).sum(),
    }
}
