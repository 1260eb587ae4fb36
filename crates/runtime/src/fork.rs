//! Carrying compartments into a forked child.

use crate::compartment::{self, ADDING};
use crate::gate::{Lasting, Objects};
use crate::sys::{self, lock};
use crate::thread::{self, lane::Lane};
use crate::window::code::Module;
use crate::window::memory::Memory;
use std::cell::Cell;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{MutexGuard, Once};

/// The process that this memory was last forked for.
static OWNER: AtomicI32 = AtomicI32::new(0);

type Guard<T> = MutexGuard<'static, T>;

/// A value that lasts from `prepare` to `finish`. A signal handler may fork, so it is not allocated.
pub(crate) struct Held<T>(Cell<Option<T>>);

// SAFETY: only the thread that holds `ADDING` touches one, and it takes out what it put in.
unsafe impl<T> Sync for Held<T> {}

impl<T> Default for Held<T> {
    fn default() -> Self {
        Self(Cell::new(None))
    }
}

/// Every lock of a compartment's, so that the child inherits none from a lost thread.
pub(crate) type HeldLocks =
    Held<(Guard<()>, Guard<()>, Guard<Memory>, Guard<Vec<Module>>, Guard<Objects>, Guard<Lasting>)>;

struct Forking {
    thread: i32,
    was_in_runtime: bool,
    adding: Guard<()>,
}

static FORKING: Held<Forking> = Held(Cell::new(None));

/// Registers the handlers for `fork`, once. Those that are registered later run outside these, and
/// so may call a library or wait for a thread that does. An allocator's must come earlier.
pub fn watch() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        OWNER.store(sys::process_id(), Relaxed);
        // SAFETY: the handlers are functions of a library that is never unloaded.
        let registered =
            unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
        assert!(registered == 0, "no memory to register the handlers for fork");
    });
}

/// False after `vfork`, whose child runs in its parent's memory, and after a bare `clone`, which
/// cannot be told from it.
pub fn owns_memory() -> bool {
    OWNER.load(Relaxed) == sys::process_id()
}

/// Runs a way of forking that skips the handlers. It returns zero in the child.
pub fn without_handlers(fork: impl FnOnce() -> i32) -> i32 {
    let parent = sys::thread_id();
    thread::current().in_runtime(|| {
        let child = fork();
        if child == 0 {
            adopt(parent);
        }
        child
    })
}

extern "C" fn prepare() {
    let was_in_runtime = thread::current().set_in_runtime(true);
    let adding = lock(&ADDING);
    for compartment in compartment::all() {
        // In the order in which other threads nest them.
        compartment.held_for_fork.0.set(Some((
            lock(&compartment.rewinding),
            lock(&compartment.building),
            compartment.sandbox.memory(),
            lock(&compartment.sandbox.code.attached),
            lock(&compartment.objects),
            lock(&compartment.lasting),
        )));
    }
    FORKING.0.set(Some(Forking { thread: sys::thread_id(), was_in_runtime, adding }));
}

fn finish(adjust: fn(i32)) {
    if let Some(forking) = FORKING.0.take() {
        adjust(forking.thread);
        compartment::all().for_each(|compartment| compartment.held_for_fork.0.set(None));
        drop(forking.adding);
        thread::current().set_in_runtime(forking.was_in_runtime);
    }
}

extern "C" fn in_parent() {
    finish(|_| {});
}

extern "C" fn in_child() {
    finish(adopt);
}

/// In the child, whose one thread was `survivor` in the parent.
fn adopt(survivor: i32) {
    OWNER.store(sys::process_id(), Relaxed);
    thread::current().timer.forget();
    compartment::all().for_each(|compartment| compartment.after_fork(survivor));
    let id = sys::thread_id();
    Lane::all().for_each(|lane| lane.set_owner(if lane.owner() == survivor { id } else { 0 }));
}
