//! One call's steps, in order.

use super::anchor::Anchor;
use super::cursor::Cursor;
use super::formula::Scope;
use super::library::Entry;
use super::object::{Images, Twin};
use super::signature::Signature;
use super::{Library, lasting};
use crate::compartment::Visit;
use crate::cpu::Cpu;
use crate::fault::Failure;
use arrayvec::ArrayVec;
use bulkhead_abi::contract::{Expr, Index, MAX_CURSORS, MAX_OBJECTS, Param, Returns};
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
    address: u32,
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
    #[inline(never)]
    pub fn make(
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
            address: entry.site.entry,
            arguments,
            twins: ArrayVec::new(),
            cursors: ArrayVec::new(),
            bytes_in: 0,
            result: 0,
        };
        // Sizes may name cells and objects, so those come first.
        call.lend_cells()?;
        if !signature.objects.is_empty() {
            call.open_objects(Images::new(&mut images), anchor.get())?;
        }
        call.lend_buffers()?;
        if !signature.others.is_empty() {
            call.lend_others()?;
        }
        if call.twins.is_empty() {
            call.invoke()?;
            call.check_reply()?;
        } else {
            call.run_with_objects()?;
        }
        let result = if signature.returns_constant { call.constant_result()? } else { call.result };
        visit.check_current()?;

        call.return_arguments()?;
        if !call.twins.is_empty() {
            call.close_objects(anchor)?;
        }
        visit.end_loans()?;
        Ok(result)
    }

    #[inline(always)]
    pub fn invoke(&mut self) -> Result<(), Failure> {
        let (visit, signature) = (self.visit, self.signature);
        let mut cpu = Cpu::new(0, 0);
        let arguments = signature
            .params
            .iter()
            .zip(&*self.arguments)
            .map(|(param, argument)| (param.0, argument.inside));
        visit.prepare_call(&mut cpu, signature.stack_words, arguments)?;
        visit.call(&mut cpu, self.address, &mut |number, arguments| {
            self.call_back(number, arguments)
        })?;
        self.result = cpu.result(signature.result);
        // After another thread's fault, a strange reply is no news.
        visit.check_current()
    }

    #[inline(always)]
    pub fn check_reply(&mut self) -> Result<(), Failure> {
        self.check_arguments()?;
        self.signature.check(self)
    }

    #[cold]
    fn constant_result(&self) -> Result<u64, Failure> {
        match self.signature.function.returns {
            Returns::String { max } => lasting::string(self.visit.window(), self.result, max),
            Returns::Bytes { size } => lasting::bytes(self.visit.window(), self.result, size),
            _ => Ok(self.result),
        }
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
    fn lookup(&self, name: &Expr) -> Option<i128> {
        let param = |index: Index| {
            Some((
                self.signature.function.params.get(usize::from(index))?,
                self.arguments.get(usize::from(index))?,
            ))
        };
        Some(match *name {
            Expr::Param(index) => match param(index)? {
                (Param::Scalar(scalar), argument) => scalar.value(argument.host),
                (_, argument) => (argument.host != 0).into(),
            },
            Expr::Cell(index) | Expr::OldCell(index) => {
                let (Param::Cell { scalar, .. }, argument) = param(index)? else { return None };
                scalar.value(if matches!(name, Expr::Cell(_)) {
                    argument.after
                } else {
                    argument.before
                })
            }
            Expr::Result if self.signature.returns_constant => (self.result != 0).into(),
            Expr::Result => self.signature.result?.value(self.result),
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
