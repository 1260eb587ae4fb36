//! The table of a compartment's objects, by the address of the host's struct.

use super::Library;
use super::anchor::Anchor;
use super::kept::Loan;
use crate::sys::lock;
use crate::window::copy::read_host_number;
use bulkhead_abi::contract::{MAX_KEPT, MAX_NOTES, Role, Struct};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Serial numbers start here. They are no valid address, so a host that follows one crashes.
const FIRST_SERIAL: u64 = 0xb41c << 48;

#[derive(Clone)]
pub struct Record {
    pub library: &'static Library,
    pub layout: &'static Struct,
    /// What the host's struct holds in its state field.
    pub serial: u64,
    /// The twin's address, which means something only in `epoch`.
    pub twin: u32,
    pub epoch: u64,
    pub destructor: u16,
    pub anchor: Option<Anchor>,
    pub notes: [i64; MAX_NOTES],
    pub kept: [Option<Arc<Loan>>; MAX_KEPT],
}

#[derive(Default)]
pub struct Objects {
    pub(super) records: FxHashMap<u64, Record>,
    created: u64,
    /// The table is searched for dropped objects when it has grown to this size.
    pub(super) sweep_at: usize,
}

impl Objects {
    pub fn next_serial(&mut self) -> u64 {
        self.created += 1;
        FIRST_SERIAL + 16 * self.created
    }
}

impl Library {
    pub(super) fn layout(&self, index: u16) -> &'static Struct {
        &self.contract.structs[usize::from(index)]
    }

    /// The object at `at`, if the struct there is still the one that was created. It may be stale.
    #[inline]
    pub(super) fn find_object(&self, layout: &Struct, at: u64) -> Option<Record> {
        let state = layout.fields.iter().find(|field| matches!(field.role, Role::State))?;
        let serial = read_host_number(at.wrapping_add(state.offset.into()), 8).ok()?;
        let objects = lock(&self.compartment.objects);
        objects
            .records
            .get(&at)
            .filter(|record| record.serial == serial && std::ptr::eq(record.layout, layout))
            .cloned()
    }

    pub(super) fn remove_object(&self, at: u64) -> Option<Record> {
        lock(&self.compartment.objects).records.remove(&at)
    }
}
