//! From one call by the host to its result: pieces, retries, and what a failure leaves behind.

use super::call::Call;
use super::{Library, Words, anchor::Anchor, lasting};
use crate::compartment::Visit;
use crate::fault::{Failure, Fault, Site};
use crate::window::copy::write_host_number;
use bulkhead_abi::contract::{Function, Life, Object, Param, Pieces, Role};
use bulkhead_abi::event::Reason;
use std::cell::Cell;

/// Small enough to stay in the cache between the copy and its use.
const FOLD_PIECE: u64 = 64 << 10;
/// How often a call that could report failure is made again after other threads' faults.
const RETRIES: u32 = 8;

impl Library {
    #[inline]
    pub(super) fn call_function(
        &'static self,
        function: &'static Function,
        site: &Site,
        words: &mut Words,
    ) -> Option<u64> {
        let anchor = Cell::new(None);
        if let Some(no_memory) = self.prepare_creation(function, words, &anchor) {
            return no_memory
                .or(function.on_fault)
                .map(|value| value as u64)
                .or_else(|| self.fail(function, site, words, Failure::NoRoom("an object")));
        }
        let mut retries = 0;
        let result = loop {
            let result = self.compartment.visit(site, |visit| match function.pieces {
                Some(Pieces::Fold { buffer, length, state }) => self.fold(
                    visit,
                    function,
                    site,
                    words,
                    [buffer, length, state].map(usize::from),
                ),
                _ => Call::make(visit, self, function, site.entry, words, &anchor),
            });
            match result {
                Err(Failure::Rewound)
                    if can_repeat(function)
                        && (retries < RETRIES || function.on_fault.is_none()) =>
                {
                    retries += 1
                }
                result => break result,
            }
        };
        // It is the block of an object that was destroyed, or that was not created after all.
        if let Some(anchor) = anchor.get() {
            anchor.free();
        }
        result.map_or_else(|failure| self.fail(function, site, words, failure), Some)
    }

    /// `words` keeps the progress, so that a retry starts where this left off.
    #[inline]
    fn fold(
        &'static self,
        visit: &Visit,
        function: &'static Function,
        site: &Site,
        words: &mut Words,
        [buffer, length, state]: [usize; 3],
    ) -> Result<u64, Failure> {
        loop {
            let whole = words[length];
            let is_last = words[buffer] == 0 || whole as i64 <= FOLD_PIECE as i64;
            words[length] = if is_last { whole } else { FOLD_PIECE };
            let mark = visit.mark();
            let result = Call::make(visit, self, function, site.entry, words, &Cell::new(None));
            words[length] = whole;
            if is_last || result.is_err() {
                return result;
            }
            visit.end_loans_since(mark)?;
            words[state] = result?;
            words[buffer] = words[buffer].wrapping_add(FOLD_PIECE);
            words[length] -= FOLD_PIECE;
        }
    }

    /// Leaves the host's variables saying that nothing was produced.
    #[cold]
    fn fail(
        &'static self,
        function: &Function,
        site: &Site,
        words: &Words,
        failure: Failure,
    ) -> Option<u64> {
        if let Failure::NoRoom(what) = failure {
            self.compartment.report_denial(site, what, None);
        }
        let Some(value) = function.on_fault else {
            let detail = match failure {
                Failure::Fault(_) => return None,
                Failure::NoRoom(_) => "what it lends does not fit in the compartment",
                Failure::Stale | Failure::Rewound => {
                    "its object is unknown, or was lost to an earlier fault"
                }
            };
            self.compartment.report_fault(&Fault::new(Reason::InvalidLoan, detail), site);
            return None;
        };
        for (param, &at) in function.params.iter().zip(words).filter(|(_, at)| **at != 0) {
            match param {
                Param::Cell { scalar, flow, .. } if flow.leaves() => {
                    // SAFETY: the host lent the cell for writing.
                    let _ = unsafe { write_host_number(at, scalar.size(), 0) };
                }
                Param::Object(object) => self.fail_object(object, at),
                _ => {}
            }
        }
        Some(value as u64)
    }

    fn fail_object(&'static self, object: &Object, at: u64) {
        let layout = self.layout(object.layout);
        let record = self.find_object(layout, at);
        let creating = matches!(object.life, Life::Create { .. });
        if record.is_none() && !creating {
            return;
        }
        // The host will not destroy it twice, so this is the last chance to free its block.
        let destroying = matches!(object.life, Life::Destroy { .. });
        let anchor: Option<Anchor> =
            record.filter(|_| destroying).and_then(|_| self.remove_object(at)?.anchor);
        for field in &layout.fields {
            let value = match field.role {
                Role::Message { .. } => lasting::FAILURE.as_ptr() as u64,
                Role::State if creating || destroying => 0,
                _ => continue,
            };
            // SAFETY: the host lent the struct, and the library would write this field too.
            let _ = unsafe { write_host_number(at.wrapping_add(field.offset.into()), 8, value) };
        }
        if let Some(anchor) = anchor {
            anchor.free();
        }
    }
}

/// Nothing reaches the host's variables before a call's end, but a callback cannot be taken back.
fn can_repeat(function: &Function) -> bool {
    !function.params.iter().any(|param| matches!(param, Param::Callback(_)))
}
