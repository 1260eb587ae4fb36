//! One call's steps, in order.

use super::anchor::Anchor;
use super::cursor::Cursor;
use super::formula::Scope;
use super::library::Entry;
use super::object::{Images, Room, Twin};
use super::signature::Signature;
use super::{Library, lasting};
use crate::compartment::{Arguments, Visit};
use crate::cpu::six;
use crate::fault::{Cause, Failure};
use crate::window::code::Target;
use arrayvec::ArrayVec;
use bulkhead_abi::contract::{Expr, Index, MAX_CURSORS, MAX_OBJECTS, MAX_PARAMS, Param};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

/// One argument on both sides of the gate.
#[derive(Clone, Copy)]
pub struct Argument {
    pub host: u64,
    /// What the library is given.
    pub inside: u64,
    /// For a buffer, its size and how much is copied back. For a cell, its old and new value.
    pub before: u64,
    pub after: u64,
}

impl Argument {
    #[inline]
    pub fn new(host: u64) -> Self {
        Self { host, inside: host, before: 0, after: 0 }
    }
}

pub struct Call<'a> {
    pub visit: &'a Visit<'a>,
    pub library: &'static Library,
    pub signature: &'static Signature,
    target: Option<Target>,
    pub arguments: &'a mut [Argument],
    pub twins: ArrayVec<Twin<'a>, MAX_OBJECTS>,
    pub cursors: ArrayVec<Cursor, MAX_CURSORS>,
    /// Bytes in the call's input buffers.
    pub bytes_in: u64,
    pub result: u64,
}

impl<'a> Call<'a> {
    /// Makes the call and returns the host's result. A new object takes `anchor`, and a destroyed
    /// one leaves its own there.
    #[inline(always)]
    pub fn make<const HAS_OBJECTS: bool>(
        visit: &Visit,
        library: &'static Library,
        entry: &'static Entry,
        arguments: &mut [Argument],
        anchor: &Cell<Option<Anchor>>,
    ) -> Result<u64, Failure> {
        let mut images = Images::room();
        let signature = &entry.signature;
        let mut call = Call {
            visit,
            library,
            signature,
            target: entry.target,
            arguments,
            twins: ArrayVec::new(),
            cursors: ArrayVec::new(),
            bytes_in: 0,
            result: 0,
        };
        let result = call.run::<HAS_OBJECTS>(&mut images, anchor);
        if !HAS_OBJECTS {
            // It holds nothing.
            std::mem::forget(call);
        }
        result
    }

    #[inline(always)]
    fn run<const HAS_OBJECTS: bool>(
        &mut self,
        images: &'a mut Room,
        anchor: &Cell<Option<Anchor>>,
    ) -> Result<u64, Failure> {
        let (visit, signature) = (self.visit, self.signature);
        // Sizes may name cells and objects, so those come first.
        self.lend_cells()?;
        if HAS_OBJECTS {
            self.open_objects(Images::new(images), anchor.get())?;
        }
        self.lend_buffers()?;
        if !signature.others.is_empty() {
            self.lend_others()?;
        }
        if HAS_OBJECTS {
            self.run_with_objects()?;
        } else {
            self.invoke()?;
            self.check_reply()?;
        }
        let result = match signature.returns_constant {
            true => lasting::result(visit, &signature.function.returns, self.result)?,
            false => self.result,
        };
        visit.check_current()?;

        // From here on the host's variables change, so `Rewound` must not lead to another attempt.
        self.return_arguments()?;
        if HAS_OBJECTS {
            self.close_objects(anchor).map_err(|failure| {
                if matches!(failure, Cause::Rewound) { &Cause::Stale } else { failure }
            })?;
        }
        match visit.end_loans() {
            Ok(()) | Err(Cause::Rewound) => Ok(result),
            Err(failure) => Err(failure),
        }
    }

    #[inline(always)]
    pub fn invoke(&mut self) -> Result<(), Failure> {
        let (visit, signature) = (self.visit, self.signature);
        let result = if signature.fits_registers {
            let inside =
                |index| self.arguments.get(index).map_or(0, |argument: &Argument| argument.inside);
            self.invoke_with(Arguments::InRegisters(six(inside)))
        } else {
            self.invoke_with_any_arguments()
        }?;
        self.result = signature.result.extend(result);
        // After another thread's fault, a strange reply is no news.
        visit.check_current()
    }

    #[inline(never)]
    fn invoke_with_any_arguments(&mut self) -> Result<u64, Failure> {
        let &Signature { ref params, stack_words, returns_float, .. } = self.signature;
        let values = params
            .iter()
            .zip(&*self.arguments)
            .map(|(param, argument)| (param.position, argument.inside));
        let values = &values.collect::<ArrayVec<_, MAX_PARAMS>>();
        self.invoke_with(Arguments::Anywhere { values, stack_words, returns_float })
    }

    #[inline(always)]
    fn invoke_with(&mut self, arguments: Arguments) -> Result<u64, Failure> {
        // SAFETY: the target is the visited compartment's.
        unsafe {
            self.visit.call(
                self.target,
                arguments,
                #[inline(always)]
                |number, given| self.call_back(number, given),
            )
        }
    }

    #[inline(always)]
    pub fn check_reply(&mut self) -> Result<(), Failure> {
        self.check_arguments()?;
        self.signature.check(self)
    }

    /// The twin for an object parameter, unless the library is given null for it.
    #[inline]
    pub fn twin(&self, param: Index) -> Option<&Twin<'a>> {
        self.twins.iter().find(|twin| twin.param.index == param)
    }

    #[inline]
    pub fn twin_mut(&mut self, param: Index) -> Option<&mut Twin<'a>> {
        self.twins.iter_mut().find(|twin| twin.param.index == param)
    }
}

impl Scope for Call<'_> {
    #[inline(always)]
    fn param(&self, index: Index) -> Option<i128> {
        let index = usize::from(index);
        Some(self.signature.params.get(index)?.value(self.arguments.get(index)?.host))
    }

    #[inline(always)]
    fn result(&self) -> Option<i128> {
        Some(match self.signature.returns_constant {
            true => (self.result != 0).into(),
            false => self.signature.result.value(self.result),
        })
    }

    #[inline]
    fn lookup(&self, name: &Expr) -> Option<i128> {
        Some(match *name {
            Expr::Param(index) => self.param(index)?,
            Expr::Cell(index) | Expr::OldCell(index) => {
                let index = usize::from(index);
                let Param::Cell { scalar, .. } = self.signature.function.params.get(index)? else {
                    return None;
                };
                let argument = self.arguments.get(index)?;
                scalar.value(if matches!(name, Expr::Cell(_)) {
                    argument.after
                } else {
                    argument.before
                })
            }
            Expr::Result => self.result()?,
            Expr::Field { object, field } => self
                .twin(object)
                .map_or(0, |twin| twin.param.shape.place(field).value(twin.checked)),
            Expr::Note { object, note } => self
                .twin(object)
                .map_or(0, |twin| twin.record.notes[usize::from(note)].load(Relaxed).into()),
            _ => return None,
        })
    }
}
