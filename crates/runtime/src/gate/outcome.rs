//! From one call by the host to its result: pieces, retries, and what a failure leaves behind.

use super::anchor::Anchor;
use super::call::{Argument, Call};
use super::library::Entry;
use super::signature::ObjectParam;
use super::{HostArguments, Library, lasting};
use crate::compartment::{NO_CALLBACKS, Visit};
use crate::cpu::Cpu;
use crate::fault::{Cause, Failure};
use crate::window::copy::write_host_number;
use arrayvec::ArrayVec;
use bulkhead_abi::contract::{Expr, Life, MAX_PARAMS};

use std::cell::Cell;

/// Small enough to stay in the cache between the copy and its use.
const FOLD_PIECE: u64 = 64 << 10;
/// How often a call that could report failure is made again after other threads' faults.
const RETRIES: u32 = 8;

impl Library {
    /// Makes a call that lends nothing.
    ///
    /// # Safety
    /// The host must have called this entry.
    #[inline(always)]
    pub(super) unsafe fn call_plain(
        &'static self,
        entry: &'static Entry,
        host: &HostArguments,
    ) -> Option<u64> {
        let signature = &entry.signature;
        // SAFETY: the caller vouches for the arguments.
        let argument = |param| unsafe { host.get(param) };
        let result = self.persist(
            entry,
            #[inline(always)]
            |visit| {
                let arguments = signature.params.iter().map(|param| (param.0, argument(*param)));
                let mut cpu = Cpu::new(0, 0);
                visit.prepare_call(&mut cpu, signature.stack_words, arguments)?;
                visit.call(&mut cpu, entry.site.entry, &mut |_, _| Err(NO_CALLBACKS))?;
                visit.check_current()?;
                let result = cpu.result(signature.result);
                let scope = |name: &Expr| match *name {
                    Expr::Param(index) => signature
                        .params
                        .get(usize::from(index))
                        .map(|param| param.1.value(argument(*param))),
                    Expr::Result => signature.result.map(|scalar| scalar.value(result)),
                    _ => None,
                };
                signature.check(&scope).map(|()| result)
            },
        );
        result.map_or_else(|failure| self.fail(entry, &[], failure), Some)
    }

    /// # Safety
    /// The host must have called this entry.
    #[inline(never)]
    pub(super) unsafe fn call_lending(
        &'static self,
        entry: &'static Entry,
        host: &HostArguments,
    ) -> Option<u64> {
        let mut arguments = ArrayVec::<Argument, MAX_PARAMS>::new();
        for param in &entry.signature.params {
            // SAFETY: the caller vouches for the arguments.
            arguments.push(Argument::new(unsafe { host.get(*param) }));
        }
        let anchor = Cell::new(None);
        if let Some(new) = entry.signature.objects.last().filter(|object| object.is_new)
            && let Err(no_memory) = self.prepare_creation(new, &arguments, &anchor)
        {
            return no_memory
                .map(|value| value as u64)
                .or_else(|| self.fail(entry, &arguments, &Cause::NoRoom("an object")));
        }
        let result = self.persist(
            entry,
            #[inline(always)]
            |visit| self.call_in_pieces(visit, entry, &mut arguments, &anchor),
        );
        // It is the block of an object that was destroyed, or that was not created after all.
        if let Some(anchor) = anchor.get() {
            anchor.free();
        }
        result.map_or_else(|failure| self.fail(entry, &arguments, failure), Some)
    }

    /// Makes the call again if another thread's fault cuts it short. Nothing reaches the host's
    /// variables before a call's end, but a callback cannot be taken back.
    #[inline(always)]
    fn persist(
        &self,
        entry: &Entry,
        mut attempt: impl FnMut(&Visit) -> Result<u64, Failure>,
    ) -> Result<u64, Failure> {
        let signature = &entry.signature;
        let mut retries = 0;
        loop {
            match self.compartment.visit(&entry.site, &mut attempt) {
                Err(Cause::Rewound)
                    if !signature.has_callbacks
                        && (retries < RETRIES || signature.function.on_fault.is_none()) =>
                {
                    retries = retries.saturating_add(1);
                }
                result => return result,
            }
        }
    }

    /// Feeds a running sum its buffer. `arguments` keeps the progress, for a retry to start from.
    #[inline(always)]
    fn call_in_pieces(
        &'static self,
        visit: &Visit,
        entry: &'static Entry,
        arguments: &mut [Argument],
        anchor: &Cell<Option<Anchor>>,
    ) -> Result<u64, Failure> {
        while let Some([buffer, length, state]) = entry.signature.fold
            && let whole = arguments[length].host
            && whole as i64 > FOLD_PIECE as i64
            && arguments[buffer].host != 0
        {
            let mark = visit.mark();
            arguments[length] = Argument::new(FOLD_PIECE);
            let result = Call::make(visit, self, entry, arguments, anchor);
            arguments[length] = Argument::new(whole);
            let result = result?;
            visit.end_loans_since(mark)?;
            arguments[state] = Argument::new(result);
            arguments[buffer] = Argument::new(arguments[buffer].host.wrapping_add(FOLD_PIECE));
            arguments[length] = Argument::new(whole - FOLD_PIECE);
        }
        Call::make(visit, self, entry, arguments, anchor)
    }

    /// Leaves the host's variables saying that nothing was produced.
    #[cold]
    fn fail(&'static self, entry: &Entry, arguments: &[Argument], failure: Failure) -> Option<u64> {
        let Entry { signature, site } = entry;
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
