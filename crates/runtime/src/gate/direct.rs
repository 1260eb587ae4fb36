//! A short way through the gate, for functions that take integers and at most one small buffer to
//! read. Only the result comes back, so nothing of the call needs to be kept.

use super::formula::Scope;
use super::library::Entry;
use super::outcome::FOLD_PIECE;
use super::signature::Signature;
use super::{HostArguments, Library};
use crate::compartment::{Arguments, NO_CALLBACKS, Visit};
use crate::cpu::{six, word};
use crate::fault::Failure;
use arrayvec::ArrayVec;
use bulkhead_abi::contract::{Expr, Flow, Function, Index, Param, Returns, Scalar};
use std::cell::Cell;

pub struct Direct {
    /// The bits of each register that the function is given.
    masks: [u64; 6],
    input: Option<Input>,
}

/// The registers that hold a buffer and its length.
struct Input {
    buffer: usize,
    length: usize,
    length_mask: u64,
}

impl Input {
    #[inline(always)]
    fn len(&self, host: &HostArguments) -> u64 {
        host.registers[self.length] & self.length_mask
    }
}

fn mask(scalar: Scalar) -> u64 {
    u64::MAX >> (64 - 8 * scalar.size())
}

impl Direct {
    /// `None` if the function needs the long way.
    pub fn new(function: &Function) -> Option<Self> {
        let (mut masks, mut input) = ([0; 6], None);
        for (index, param) in function.params.iter().enumerate() {
            *masks.get_mut(index)? = match param {
                // Compilers count on the caller to extend these two.
                Param::Scalar(Scalar::I8 | Scalar::I16) => return None,
                Param::Scalar(scalar) if !scalar.is_float() => mask(*scalar),
                Param::Buffer(buffer) if buffer.flow == Flow::In && input.is_none() => {
                    let Expr::Param(length) = buffer.size else { return None };
                    let Param::Scalar(scalar) = function.params[usize::from(length)] else {
                        return None;
                    };
                    input = Some(Input {
                        buffer: index,
                        length: length.into(),
                        length_mask: mask(scalar),
                    });
                    0
                }
                _ => return None,
            };
        }
        match function.returns {
            Returns::Void => Some(Self { masks, input }),
            Returns::Scalar(scalar) if !scalar.is_float() => Some(Self { masks, input }),
            _ => None,
        }
    }

    /// Whether this call's buffer is small. A negative length is not.
    #[inline(always)]
    pub fn serves(&self, host: &HostArguments) -> bool {
        self.input.as_ref().is_none_or(|input| input.len(host) <= FOLD_PIECE)
    }

    #[inline(always)]
    fn make(&self, visit: &Visit, entry: &Entry, host: &HostArguments) -> Result<u64, Failure> {
        let masked = |index: usize| word(&host.registers[index]) & self.masks[index];
        let arguments = match &self.input {
            Some(input) if let from @ 1.. = host.registers[input.buffer] => {
                let room = visit.lend(input.len(host))?;
                visit.window().copy_in(room.start, from, room.len)?;
                six(|index| if index == input.buffer { room.start } else { masked(index) })
            }
            _ => six(masked),
        };
        // SAFETY: the target is the visited compartment's.
        let result = unsafe {
            visit.call(entry.target, Arguments::InRegisters(arguments), |_, _| Err(NO_CALLBACKS))
        }?;
        visit.check_current()?;
        let signature = &entry.signature;
        signature.check(&Reply { signature, host, result })?;
        visit.end_loans()?;
        Ok(signature.result.extend(result))
    }
}

struct Reply<'a> {
    signature: &'a Signature,
    host: &'a HostArguments,
    result: u64,
}

impl Scope for Reply<'_> {
    #[inline(always)]
    fn param(&self, index: Index) -> Option<i128> {
        let index = usize::from(index);
        Some(self.signature.params.get(index)?.value(*self.host.registers.get(index)?))
    }

    #[inline(always)]
    fn result(&self) -> Option<i128> {
        Some(self.signature.result.value(self.result))
    }

    fn lookup(&self, name: &Expr) -> Option<i128> {
        match *name {
            Expr::Param(index) => self.param(index),
            Expr::Result => self.result(),
            _ => None,
        }
    }
}

impl Library {
    /// `direct` must be the entry's own, and serve these arguments.
    #[inline(always)]
    pub(super) fn call_directly(
        &'static self,
        entry: &'static Entry,
        direct: &Direct,
        host: &HostArguments,
    ) -> Option<u64> {
        let result = self.compartment.visit(
            &entry.site,
            #[inline(always)]
            |visit| {
                visit.count_call();
                direct.make(visit, entry, host)
            },
        );
        result.map_or_else(|failure| self.go_the_long_way(entry, host, failure), Some)
    }

    #[cold]
    fn go_the_long_way(
        &'static self,
        entry: &'static Entry,
        host: &HostArguments,
        failure: Failure,
    ) -> Option<u64> {
        let mut arguments = ArrayVec::new();
        // SAFETY: no argument of such a function is on the stack.
        unsafe { host.collect(&entry.signature, &mut arguments) };
        let result = self.persist(entry, &mut arguments, &Cell::new(None), failure);
        result.map_or_else(|failure| self.fail(entry, &arguments, failure), Some)
    }
}
