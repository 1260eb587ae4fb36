//! Carrying compartments into a forked child.

use crate::compartment::{self, ADDING};
use crate::sys::{self, lock};
use crate::thread::{self, lane::Lane};
use std::any::Any;
use std::cell::RefCell;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// The process that this memory was last forked for.
static OWNER: AtomicI32 = AtomicI32::new(0);

struct Forking {
    thread: i32,
    was_in_runtime: bool,
    /// Every lock of the runtime's, so that the child inherits none from a lost thread.
    _locks: Vec<Box<dyn Any>>,
}

thread_local! {
    static FORKING: RefCell<std::mem::ManuallyDrop<Option<Forking>>> = const { RefCell::new(std::mem::ManuallyDrop::new(None)) };
}

pub fn watch() {
    OWNER.store(sys::process_id(), Relaxed);
    // SAFETY: the handlers are functions of a library that is never unloaded.
    let registered =
        unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
    assert!(registered == 0, "no memory to register the handlers for fork");
}

/// False in a `vfork` child, which runs in its parent's memory.
pub fn owns_memory() -> bool {
    OWNER.load(Relaxed) == sys::process_id()
}

extern "C" fn prepare() {
    let was_in_runtime = thread::current().set_in_runtime(true);
    let mut locks: Vec<Box<dyn Any>> = vec![Box::new(lock(&ADDING))];
    for compartment in compartment::all() {
        // In the order in which other threads nest them.
        locks.push(Box::new((
            lock(&compartment.rewinding),
            lock(&compartment.building),
            compartment.sandbox.memory(),
            lock(&compartment.sandbox.code.attached),
            lock(&compartment.objects),
        )));
    }
    locks.push(Box::new(lock(&crate::gate::LASTING)));
    FORKING.with_borrow_mut(|forking| {
        **forking = Some(Forking { thread: sys::thread_id(), was_in_runtime, _locks: locks })
    });
}

fn finish(adjust: impl FnOnce(i32)) {
    if let Some(forking) = FORKING.with_borrow_mut(|forking| forking.take()) {
        let was_in_runtime = forking.was_in_runtime;
        adjust(forking.thread);
        drop(forking);
        thread::current().set_in_runtime(was_in_runtime);
    }
}

extern "C" fn in_parent() {
    finish(|_| {});
}

extern "C" fn in_child() {
    finish(|survivor| {
        OWNER.store(sys::process_id(), Relaxed);
        thread::current().timer.forget();
        compartment::all().for_each(|compartment| compartment.after_fork(survivor));
        let id = sys::thread_id();
        Lane::all().for_each(|lane| lane.set_owner(if lane.owner() == survivor { id } else { 0 }));
    });
}
