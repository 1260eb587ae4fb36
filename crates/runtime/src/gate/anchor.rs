//! Noticing that the host has dropped an object without destroying it.
//!
//! nginx frees a stream's whole pool and never tells zlib, which natively is no leak. So each
//! object takes one marked block from the host's allocator. The block is the library's until the
//! object ends, and therefore a mark that is gone proves that the host has taken the memory back.

use super::Library;
use super::call::Argument;
use super::objects::{Record, next_serial};
use super::shape::Shape;
use super::signature::ObjectParam;
use crate::fault::Site;
use crate::sys::lock;
use crate::thread;
use crate::window::copy::{self, read_host_number};
use bulkhead_abi::contract::Life;
use bulkhead_abi::event::Action;
use std::cell::Cell;
use std::sync::Arc;

type Mark = [u64; 8];

/// How many objects are made between two sweeps of a small table.
const SWEEP_SLACK: usize = 16;

#[derive(Clone, Copy)]
pub struct Anchor {
    block: u64,
    mark: u64,
    free: u64,
    context: u64,
}

/// Runs one of the host's own functions. The thread is in the runtime but in no compartment.
fn in_host<T>(host_code: impl FnOnce() -> T) -> T {
    let thread = thread::current();
    thread.set_in_runtime(false);
    let result = host_code();
    thread.set_in_runtime(true);
    result
}

impl Anchor {
    /// `Ok(None)` if the host has no allocator, and `Err` if that has no memory.
    fn take(shape: &Shape, at: u64) -> Result<Option<Self>, ()> {
        let Some(allocator) = shape.layout.allocator else { return Ok(None) };
        let read = |field: u8| read_host_number(at.wrapping_add(shape.place(field).offset()), 8);
        let (Ok(allocate @ 1..), Ok(free), Ok(context)) =
            (read(allocator.allocate), read(allocator.free), read(allocator.context))
        else {
            return Ok(None);
        };
        let mark = next_serial();
        // SAFETY: the contract says that the host keeps a function of this type in that field.
        // The block that it returns is ours, and has this size.
        unsafe {
            let allocate: extern "C-unwind" fn(u64, u64, u64) -> u64 =
                std::mem::transmute(allocate);
            let block = in_host(|| allocate(context, size_of::<Mark>() as u64, 1));
            if block == 0 {
                return Err(());
            }
            (block as *mut Mark).write_unaligned([mark; _]);
            Ok(Some(Self { block, mark, free, context }))
        }
    }

    pub fn free(self) {
        if self.free != 0 {
            // SAFETY: the contract says that the host keeps a function of this type in that field.
            let free: extern "C-unwind" fn(u64, u64) = unsafe { std::mem::transmute(self.free) };
            in_host(|| free(self.context, self.block));
        }
    }

    fn is_intact(&self) -> bool {
        let mut found = [[0; 8]; size_of::<Mark>() / 8];
        copy::read_host(self.block, found.as_flattened_mut()).is_ok()
            && found == [self.mark.to_le_bytes(); _]
    }
}

impl Library {
    /// Takes a new object's anchor, and reclaims what the host has dropped. The error is the
    /// contract's `no_memory`, for when the host's allocator fails.
    pub(super) fn prepare_creation(
        &self,
        new: &ObjectParam,
        arguments: &[Argument],
        anchor: &Cell<Option<Anchor>>,
    ) -> Result<(), Option<i128>> {
        let at = arguments[usize::from(new.index)].host;
        let &Life::Create { copy_of, no_memory, .. } = new.life else { return Ok(()) };
        let source = copy_of.map_or(at, |source| arguments[usize::from(source)].host);
        // The allocator of a struct that is no object may be garbage.
        if at == 0 || copy_of.is_some() && (source == at || !self.has_object(new.shape, source)) {
            return Ok(());
        }
        anchor.set(Anchor::take(new.shape, source).map_err(|()| no_memory)?);

        let mut objects = lock(&self.compartment.objects);
        let mut dropped: Vec<_> = objects.records.remove(&at).into_iter().collect();
        // The table grows by a quarter between sweeps, so each creation costs a constant share.
        if objects.records.len() >= objects.sweep_at {
            let is_dropped =
                |record: &Record| record.anchor.is_some_and(|anchor| !anchor.is_intact());
            dropped.extend(
                objects
                    .records
                    .extract_if(|_, record| is_dropped(record))
                    .map(|(_, record)| record),
            );
            objects.sweep_at = objects.records.len() * 5 / 4 + SWEEP_SLACK;
        }
        drop(objects);
        dropped.into_iter().for_each(reclaim);
        Ok(())
    }
}

/// Destroys the twin of an object that the host no longer has.
#[cold]
fn reclaim(record: Arc<Record>) {
    let Some(destructor) = record.library.entry_of(record.destructor) else { return };
    // A fault here is logged and rewound, and has no caller to tell.
    let _ = record.library.compartment.visit(
        &Site { on_fault: Action::Failed, ..destructor.site },
        |visit| {
            if record.epoch == visit.epoch() {
                visit.call_service(destructor.site.entry, &[record.twin.into()])?;
                record.free(visit)?;
            }
            Ok(())
        },
    );
}
