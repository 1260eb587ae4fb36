//! Noticing that the host has dropped an object without destroying it.
//!
//! nginx frees a stream's whole pool and never tells zlib, which natively is no leak. So each
//! object takes one marked block from the host's allocator. The block is the library's until the
//! object ends, and therefore a mark that is gone proves that the host has taken the memory back.

use super::objects::Record;
use super::{Library, Words};
use crate::fault::Site;
use crate::sys::lock;
use crate::thread;
use crate::window::copy::{self, read_host_number};
use bulkhead_abi::contract::{Function, Life, Object, Param, Struct};
use bulkhead_abi::event::Action;
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    fn take(layout: &Struct, at: u64) -> Result<Option<Self>, ()> {
        static TAKEN: AtomicU64 = AtomicU64::new(0xb41c_a2c4 << 32);
        let Some(allocator) = layout.allocator else { return Ok(None) };
        let read = |field: u8| {
            read_host_number(at.wrapping_add(layout.fields[usize::from(field)].offset.into()), 8)
        };
        let (Ok(allocate @ 1..), Ok(free), Ok(context)) =
            (read(allocator.allocate), read(allocator.free), read(allocator.context))
        else {
            return Ok(None);
        };
        let mark = TAKEN.fetch_add(1, Relaxed);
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
    /// If the call creates an object: takes its anchor, and reclaims what the host has dropped.
    /// Returns the contract's `no_memory` if the host's allocator fails.
    #[inline]
    pub(super) fn prepare_creation(
        &'static self,
        function: &Function,
        words: &Words,
        anchor: &Cell<Option<Anchor>>,
    ) -> Option<Option<i128>> {
        for (param, &at) in function.params.iter().zip(words) {
            if let Param::Object(Object {
                layout,
                life: Life::Create { copy_of, no_memory, .. },
                ..
            }) = param
                && at != 0
            {
                let layout = self.layout(*layout);
                let source = copy_of.map_or(at, |source| words[usize::from(source)]);
                // The allocator of a struct that is no object may be garbage.
                if copy_of.is_some() && (source == at || self.find_object(layout, source).is_none())
                {
                    return None;
                }
                match Anchor::take(layout, source) {
                    Ok(taken) => anchor.set(taken),
                    Err(()) => return Some(*no_memory),
                }
                if let Some(replaced) = self.remove_object(at) {
                    reclaim(replaced);
                }
                self.sweep();
                break;
            }
        }
        None
    }

    /// The table grows by a quarter between sweeps, so each creation costs a constant share.
    fn sweep(&self) {
        let mut objects = lock(&self.compartment.objects);
        if objects.records.len() < objects.sweep_at {
            return;
        }
        let is_dropped = |record: &Record| record.anchor.is_some_and(|anchor| !anchor.is_intact());
        let dropped: Vec<_> = objects.records.extract_if(|_, record| is_dropped(record)).collect();
        objects.sweep_at = objects.records.len() * 5 / 4 + SWEEP_SLACK;
        drop(objects);
        dropped.into_iter().for_each(|(_, record)| reclaim(record));
    }
}

/// Destroys the twin of an object that the host no longer has.
fn reclaim(record: Record) {
    let Some(destructor) = record.library.entry_of(record.destructor) else { return };
    // A fault here is logged and rewound, and has no caller to tell.
    let _ = record.library.compartment.visit(
        &Site { on_fault: Action::Failed, ..destructor.site },
        |visit| {
            if record.epoch == visit.epoch() {
                visit.call_service(destructor.site.entry, &[record.twin.into()])?;
                visit.free(record.twin)?;
                record.free_kept(visit)?;
            }
            Ok(())
        },
    );
}
