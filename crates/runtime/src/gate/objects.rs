//! The table of a compartment's objects, by the address of the host's struct.

use super::Library;
use super::anchor::Anchor;
use super::kept::Loans;
use super::shape::Shape;
use crate::sys::lock;
use crate::window::copy::read_host_number;
use bulkhead_abi::contract::MAX_NOTES;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

/// A number that was never drawn before. It is no valid address, so a host that follows it crashes.
pub fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0xb41c << 48);
    NEXT.fetch_add(16, Relaxed)
}

pub struct Record {
    pub library: &'static Library,
    pub shape: &'static Shape,
    /// What the host's struct holds in its state field.
    pub serial: u64,
    /// The twin's address, which means something only in `epoch`.
    pub twin: u32,
    pub epoch: u64,
    pub destructor: u16,
    pub anchor: Option<Anchor>,
    pub notes: [AtomicI64; MAX_NOTES],
    pub kept: Loans,
}

#[derive(Default)]
pub struct Objects {
    pub(super) records: FxHashMap<u64, Arc<Record>>,
    /// The table is searched for dropped objects when it has grown to this size.
    pub(super) sweep_at: usize,
}

impl Library {
    /// The object at `at`, if `serial` shows that the struct there is still the one that was
    /// created. It may be stale.
    pub(super) fn find_object(&self, shape: &Shape, at: u64, serial: u64) -> Option<Arc<Record>> {
        let objects = lock(&self.compartment.objects);
        objects
            .records
            .get(&at)
            .filter(|record| record.serial == serial && std::ptr::eq(record.shape, shape))
            .cloned()
    }

    pub(super) fn has_object(&self, shape: &Shape, at: u64) -> bool {
        let serial =
            shape.state.and_then(|state| read_host_number(at.wrapping_add(state.offset()), 8).ok());
        serial.and_then(|serial| self.find_object(shape, at, serial)).is_some()
    }

    pub(super) fn remove_object(&self, at: u64) -> Option<Arc<Record>> {
        lock(&self.compartment.objects).records.remove(&at)
    }
}
