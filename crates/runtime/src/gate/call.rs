//! One call's steps, in order.

use super::anchor::Anchor;
use super::cursor::Cursor;
use super::expression::Scope;
use super::object::Twin;
use super::{Library, Words, is_float, lasting};
use crate::compartment::{Arguments, Visit};
use crate::fault::Failure;
use arrayvec::ArrayVec;
use bulkhead_abi::contract::{
    Expr, Function, Index, MAX_CURSORS, MAX_OBJECTS, MAX_PARAMS, Param, Returns,
};
use std::cell::Cell;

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

pub struct Call<'a> {
    pub visit: &'a Visit<'a>,
    pub library: &'static Library,
    pub function: &'static Function,
    pub address: u32,
    pub arguments: ArrayVec<Argument, MAX_PARAMS>,
    pub twins: ArrayVec<Twin, MAX_OBJECTS>,
    pub cursors: ArrayVec<Cursor, MAX_CURSORS>,
    /// Bytes in the call's input buffers.
    pub bytes_in: u64,
    pub result: u64,
}

impl<'a> Call<'a> {
    /// Makes the call and returns the host's result. A new object takes `anchor`, and a destroyed
    /// one leaves its own there.
    #[inline]
    pub fn make(
        visit: &'a Visit,
        library: &'static Library,
        function: &'static Function,
        address: u32,
        words: &Words,
        anchor: &Cell<Option<Anchor>>,
    ) -> Result<u64, Failure> {
        let mut call = Call {
            visit,
            library,
            function,
            address,
            arguments: ArrayVec::new(),
            twins: ArrayVec::new(),
            cursors: ArrayVec::new(),
            bytes_in: 0,
            result: 0,
        };
        call.arguments.extend(words.iter().map(|&host| Argument {
            host,
            inside: host,
            before: 0,
            after: 0,
        }));
        // Sizes may name cells and objects, so those come first.
        call.read_cells()?;
        call.open_objects()?;
        call.lend_arguments()?;
        if call.twins.is_empty() {
            call.invoke(&[])?;
            call.check_reply()?;
        } else {
            call.run_with_objects()?;
        }
        let result = call.host_result()?;
        visit.check_current()?;

        call.return_arguments()?;
        if !call.twins.is_empty() {
            call.close_objects(anchor)?;
        }
        visit.end_loans()?;
        Ok(result)
    }

    /// Runs the function, with some integer parameters replaced.
    #[inline]
    pub fn invoke(&mut self, replaced: &[(Index, Expr)]) -> Result<(), Failure> {
        let mut arguments = Arguments::default();
        for (index, (param, argument)) in
            self.function.params.iter().zip(&self.arguments).enumerate()
        {
            let replacement = replaced.iter().find(|(param, _)| usize::from(*param) == index);
            let value = replacement.and_then(|(_, value)| self.evaluate(value));
            arguments.push(value.map_or(argument.inside, |value| value as u64), is_float(param));
        }
        let visit = self.visit;
        let reply = visit.call(self.address, &arguments, &mut |number, arguments| {
            self.call_back(number, arguments)
        })?;
        // After another thread's fault, a strange reply is no news.
        visit.check_current()?;
        self.result = match self.function.returns {
            Returns::Void => 0,
            Returns::Scalar(scalar) => {
                scalar.value(if scalar.is_float() { reply.float } else { reply.integer }) as u64
            }
            Returns::String { .. } | Returns::Bytes { .. } => reply.integer,
        };
        Ok(())
    }

    #[inline]
    pub fn check_reply(&mut self) -> Result<(), Failure> {
        self.check_arguments()?;
        let broken = self.function.ensures.iter().find(|(condition, _)| !self.holds(condition));
        broken.map_or(Ok(()), |(_, text)| Err(Failure::invalid_reply(text)))
    }

    #[inline]
    fn host_result(&self) -> Result<u64, Failure> {
        match self.function.returns {
            Returns::String { max } => lasting::string(self.visit.window(), self.result, max),
            Returns::Bytes { size } => lasting::bytes(self.visit.window(), self.result, size),
            _ => Ok(self.result),
        }
    }

    /// The twin for an object parameter, unless the library is given null for it.
    pub fn twin(&self, param: Index) -> Option<&Twin> {
        self.twins.iter().find(|twin| twin.param == param)
    }

    pub fn twin_mut(&mut self, param: Index) -> Option<&mut Twin> {
        self.twins.iter_mut().find(|twin| twin.param == param)
    }
}

impl Scope for Call<'_> {
    #[inline]
    fn lookup(&self, name: &Expr) -> Option<i128> {
        let param = |index: Index| {
            Some((
                self.function.params.get(usize::from(index))?,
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
            Expr::Result => match self.function.returns {
                Returns::Scalar(scalar) => scalar.value(self.result),
                _ => (self.result != 0).into(),
            },
            Expr::Field { object, field } => self.twin(object).map_or(0, |twin| twin.field(field)),
            Expr::Note { object, note } => {
                self.twin(object).map_or(0, |twin| twin.record.notes[usize::from(note)].into())
            }
            _ => return None,
        })
    }
}
