//! From one call by the host to its result: pieces, retries, and what a failure leaves behind.

use super::anchor::Anchor;
use super::call::{Argument, Call};
use super::library::Entry;
use super::signature::ObjectParam;
use super::{HostArguments, Library, lasting};
use crate::compartment::Visit;

use crate::fault::{Cause, Failure};
use crate::window::copy::write_host_number;
use arrayvec::ArrayVec;
use bulkhead_abi::contract::Life;

use std::cell::Cell;

/// Small enough to stay in the cache between the copy and its use.
pub const FOLD_PIECE: u64 = 64 << 10;
/// How often a call that could report failure is made again after other threads' faults.
const RETRIES: u32 = 8;

#[inline(always)]
fn is_long([buffer, length, _]: [usize; 3], arguments: &[Argument]) -> bool {
    arguments[length].host as i64 > FOLD_PIECE as i64 && arguments[buffer].host != 0
}

impl Library {
    /// `HAS_OBJECTS` spares the calls that have none the tests for them.
    ///
    /// # Safety
    /// The host must have called this entry.
    #[inline(never)]
    pub(super) unsafe fn call_lending<const HAS_OBJECTS: bool>(
        &'static self,
        entry: &'static Entry,
        host: &HostArguments,
    ) -> Option<u64> {
        let mut arguments = ArrayVec::new();
        // SAFETY: the caller vouches for the arguments.
        unsafe { host.collect(&entry.signature, &mut arguments) };
        let anchor = Cell::new(None);
        if HAS_OBJECTS
            && let Some(new) = entry.signature.objects.last().filter(|object| object.is_new)
            && let Err(no_memory) = self.prepare_creation(new, &arguments, &anchor)
        {
            return no_memory
                .map(|value| value as u64)
                .or_else(|| self.fail(entry, &arguments, &Cause::NoRoom("an object")));
        }
        let result = self.compartment.visit(
            &entry.site,
            #[inline(always)]
            |visit| {
                visit.count_call();
                self.call_in_pieces::<HAS_OBJECTS>(visit, entry, &mut arguments, &anchor)
            },
        );
        let result =
            result.or_else(|failure| self.persist(entry, &mut arguments, &anchor, failure));
        // It is the block of an object that was destroyed, or that was not created after all.
        if HAS_OBJECTS && let Some(anchor) = anchor.get() {
            anchor.free();
        }
        result.map_or_else(|failure| self.fail(entry, &arguments, failure), Some)
    }

    /// Makes the call again if another thread's fault cuts it short. Nothing reaches the host's
    /// variables before a call's end, but a callback cannot be taken back.
    #[cold]
    pub(super) fn persist(
        &'static self,
        entry: &'static Entry,
        arguments: &mut [Argument],
        anchor: &Cell<Option<Anchor>>,
        failure: Failure,
    ) -> Result<u64, Failure> {
        let signature = &entry.signature;
        let (mut result, mut retries) = (Err(failure), 0);
        while matches!(result, Err(Cause::Rewound))
            && !signature.has_callbacks
            && (retries < RETRIES || signature.function.on_fault.is_none())
        {
            retries = retries.saturating_add(1);
            result =
                self.compartment.visit(&entry.site, |visit| match signature.objects.is_empty() {
                    true => self.call_in_pieces::<false>(visit, entry, arguments, anchor),
                    false => self.call_in_pieces::<true>(visit, entry, arguments, anchor),
                });
        }
        result
    }

    #[inline(always)]
    fn call_in_pieces<const HAS_OBJECTS: bool>(
        &'static self,
        visit: &Visit,
        entry: &'static Entry,
        arguments: &mut [Argument],
        anchor: &Cell<Option<Anchor>>,
    ) -> Result<u64, Failure> {
        if !HAS_OBJECTS && entry.signature.fold.is_some_and(|fold| is_long(fold, arguments)) {
            self.fold_all_but_last(visit, entry, arguments)?;
        }
        Call::make::<HAS_OBJECTS>(visit, self, entry, arguments, anchor)
    }

    /// Feeds a running sum its buffer. `arguments` keeps the progress, for a retry to start from.
    #[cold]
    fn fold_all_but_last(
        &'static self,
        visit: &Visit,
        entry: &'static Entry,
        arguments: &mut [Argument],
    ) -> Result<(), Failure> {
        while let Some([buffer, length, state]) =
            entry.signature.fold.filter(|fold| is_long(*fold, arguments))
        {
            let (mark, whole) = (visit.mark(), arguments[length].host);
            arguments[length] = Argument::new(FOLD_PIECE);
            let result = Call::make::<false>(visit, self, entry, arguments, &Cell::new(None));
            arguments[length] = Argument::new(whole);
            let result = result?;
            visit.end_loans_since(mark)?;
            arguments[state] = Argument::new(result);
            arguments[buffer] = Argument::new(arguments[buffer].host.wrapping_add(FOLD_PIECE));
            arguments[length] = Argument::new(whole - FOLD_PIECE);
        }
        Ok(())
    }

    /// Leaves the host's variables saying that nothing was produced.
    #[cold]
    pub(super) fn fail(
        &'static self,
        entry: &Entry,
        arguments: &[Argument],
        failure: Failure,
    ) -> Option<u64> {
        let Entry { signature, site, .. } = entry;
        if let Cause::NoRoom(what) = failure {
            self.compartment.report_denial(site, what, None);
        }
        let Some(value) = signature.function.on_fault else {
            if !failure.is_fault() {
                self.compartment.report_fault(failure, site, Default::default());
            }
            return None;
        };
        for cell in signature
            .cells
            .iter()
            .filter(|cell| cell.flow.leaves() && arguments[cell.index].host != 0)
        {
            // SAFETY: the host lent the cell for writing.
            let _ = unsafe { write_host_number(arguments[cell.index].host, cell.scalar.size(), 0) };
        }
        for object in &signature.objects {
            self.fail_object(object, arguments[usize::from(object.index)].host);
        }
        Some(value as u64)
    }

    fn fail_object(&'static self, object: &ObjectParam, at: u64) {
        let shape = object.shape;
        if at == 0 || !object.is_new && !self.has_object(shape, at) {
            return;
        }
        let destroying = matches!(object.life, Life::Destroy { .. });
        let messages =
            shape.messages.iter().map(|(place, _)| (*place, lasting::FAILURE.as_ptr() as u64));
        let state = shape.state.filter(|_| object.is_new || destroying).map(|place| (place, 0));
        for (place, value) in messages.chain(state) {
            // SAFETY: the host lent the struct, and the library would write this field too.
            let _ = unsafe { write_host_number(at.wrapping_add(place.offset()), 8, value) };
        }
        // The host will not destroy it twice, so this is the last chance to free its block.
        if destroying && let Some(anchor) = self.remove_object(at).and_then(|record| record.anchor)
        {
            anchor.free();
        }
    }
}
