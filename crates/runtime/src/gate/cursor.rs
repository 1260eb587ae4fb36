//! Streams: pointers in an object that move through the host's buffers, a piece at a time.

use super::call::Call;
use super::formula::Scope;
use super::shape::Place;
use super::signature::CursorField;
use crate::compartment::{Room, Visit};
use crate::fault::{Cause, Failure};
use crate::window::copy::Unreachable;
use bulkhead_abi::contract::{CallbackParam, Expr, Index, Param, Pieces};
use bulkhead_abi::layout::PAGE;

/// The most that one cursor lends at once, where the contract allows pieces.
const LARGEST_PIECE: u64 = 256 << 20;
/// Input of this size costs less to copy than to measure.
const SMALL_INPUT: u64 = 2 << 10;
/// The piece for a cursor that a callback refills.
const REFILL_PIECE: u64 = 64 << 10;

pub struct Cursor {
    pub object: Index,
    field: CursorField,
    pointer: Place,
    count: Place,
    /// The host's pointer and count, at the start of the piece.
    host: u64,
    left: u64,
    /// What the library has in their place. A null pointer is passed as null, with its count.
    piece: Room,
    /// Where pieces go, if a callback refills this cursor.
    refill_area: Option<u64>,
    /// Bytes that the last run of the function moved.
    pub moved: u64,
    /// Whether that run used up a piece that was cut short.
    starved: bool,
}

impl Cursor {
    pub fn is(&self, object: Index, pointer: Index) -> bool {
        self.object == object && self.field.pointer == pointer
    }

    fn holds_back(&self) -> bool {
        self.piece.len < self.left
    }

    fn advance(&mut self, bytes: u64) {
        self.host = self.host.wrapping_add(bytes);
        self.left -= bytes;
        self.moved += bytes;
    }

    /// Lends up to `limit` bytes. With `may_cut`, it stops early at memory that is not mapped: a
    /// host may promise more input than it has, knowing that the stream ends sooner.
    #[inline]
    fn lend(&mut self, visit: &Visit, limit: u64, may_cut: bool) -> Result<(), Failure> {
        if self.host == 0 {
            self.piece = Room { start: 0, len: self.left };
            return Ok(());
        }
        self.piece = match self.refill_area {
            Some(start) => Room { start, len: self.left.min(REFILL_PIECE) },
            None => visit.lend(self.left.min(limit))?,
        };
        while self.field.flow.enters()
            && let Err(side) = visit.window().copy_in(self.piece.start, self.host, self.piece.len)
        {
            let first_page = u64::from(PAGE) - self.host % u64::from(PAGE);
            if side == Unreachable::Window || !may_cut || self.piece.len <= first_page {
                return Err(side.into());
            }
            self.piece.len = first_page.max(self.piece.len / 2);
        }
        if self.field.flow.leaves() { visit.set_fence(self.piece) } else { Ok(()) }
    }

    /// Puts the piece in a copy of the twin.
    #[inline]
    pub fn show(&self, twin: &mut [u64]) {
        self.pointer.set(twin, self.piece.start);
        self.count.set(twin, self.piece.len);
    }

    /// Checks where the library left the cursor, copies out what it produced, and moves the host's
    /// cursor in `checked`.
    #[inline]
    pub fn settle(
        &mut self,
        visit: &Visit,
        reply: &[u64],
        checked: &mut [u64],
    ) -> Result<(), Failure> {
        let count = self.count.bits(reply);
        let used = self.piece.len.checked_sub(count).ok_or(&Cause::Lie("a cursor's count grew"))?;
        let expected = if self.host == 0 { 0 } else { self.piece.start + used };
        if self.pointer.bits(reply) != expected
            || (self.host == 0 && used != 0 && self.refill_area.is_none())
        {
            return Err(&Cause::Lie("a cursor and its count do not agree"));
        }
        self.starved = self.holds_back() && count == 0;
        if self.host == 0 {
            self.left = count;
        } else {
            if self.field.flow.leaves() {
                visit.check_fence(self.piece)?;
                // SAFETY: the host lent `left` bytes for writing, and the piece is no longer.
                unsafe { visit.window().copy_out(self.piece.start, self.host, used) }?;
            }
            self.advance(used);
        }
        self.pointer.set(checked, self.host);
        self.count.set(checked, self.left);
        Ok(())
    }
}

impl Call<'_> {
    /// Runs a function that has objects, in as many pieces as its cursors need.
    pub fn run_with_objects(&mut self) -> Result<(), Failure> {
        self.open_cursors()?;
        let stream = match &self.signature.function.pieces {
            Some(Pieces::Stream { first, again, until_last }) => {
                Some((first, again, until_last.as_slice()))
            }
            _ => None,
        };
        let memory = self.visit.compartment.limits.memory;
        let largest = if stream.is_some() {
            memory.map_or(LARGEST_PIECE, |memory| LARGEST_PIECE.min(memory / 8))
        } else {
            u64::MAX
        };
        let has_much_input = self
            .cursors
            .iter()
            .any(|cursor| cursor.field.flow.enters() && cursor.left > SMALL_INPUT);
        let mut input = match stream {
            Some((first, ..)) if has_much_input => {
                self.walk(first).unwrap_or(0).clamp(1, largest.into()) as u64
            }
            _ => largest,
        };
        let mut earlier = None;
        loop {
            let mark = self.visit.mark();
            for cursor in &mut self.cursors {
                cursor.moved = 0;
                cursor.lend(
                    self.visit,
                    if cursor.field.flow.enters() { input } else { largest },
                    stream.is_some(),
                )?;
            }
            if let Some((.., until_last)) = stream {
                self.replace_arguments(until_last);
            }
            self.write_twins()?;
            self.invoke()?;
            self.read_twins()?;
            self.check_reply()?;

            let allows_more = || {
                stream.is_some_and(|(_, again, _)| self.walk(again).is_some_and(|again| again != 0))
            };
            if self.cursors.iter().all(|cursor| cursor.moved == 0) {
                // One native call would not have complained of this lack of progress.
                self.result = earlier.filter(|_| allows_more()).unwrap_or(self.result);
                return Ok(());
            }
            if !self.cursors.iter().any(|cursor| cursor.starved) || !allows_more() {
                return Ok(());
            }
            self.visit.end_loans_since(mark)?;
            (earlier, input, self.bytes_in) = (Some(self.result), (2 * input).min(largest), 0);
        }
    }

    /// Gives some parameters another value while input is held back.
    #[inline]
    fn replace_arguments(&mut self, until_last: &[(Index, Expr)]) {
        let held_back =
            self.cursors.iter().any(|cursor| cursor.field.flow.enters() && cursor.holds_back());
        for (index, value) in until_last {
            let value = if held_back { self.walk(value) } else { None };
            let argument = &mut self.arguments[usize::from(*index)];
            argument.inside = value.map_or(argument.host, |value| value as u64);
        }
    }

    #[inline]
    fn open_cursors(&mut self) -> Result<(), Failure> {
        for twin in &self.twins {
            if twin.param.cursors.is_empty() || !self.holds(&twin.param.cursors_when) {
                continue;
            }
            for &field in &twin.param.cursors {
                let (object, shape) = (twin.param.index, twin.param.shape);
                let (pointer, count) = (shape.place(field.pointer), shape.place(field.count));
                let is_refilled =
                    self.signature.has_callbacks && self.is_refilled(object, field.pointer);
                self.cursors.push(Cursor {
                    object,
                    field,
                    pointer,
                    count,
                    host: pointer.bits(twin.checked),
                    left: count.value(twin.checked).max(0) as u64,
                    piece: Room::default(),
                    refill_area: if is_refilled {
                        Some(self.visit.lend(REFILL_PIECE)?.start)
                    } else {
                        None
                    },
                    moved: 0,
                    starved: false,
                });
            }
        }
        Ok(())
    }

    fn is_refilled(&self, object: Index, cursor: Index) -> bool {
        let wanted = CallbackParam::Refills { object, cursor };
        let refills = |param: &Param| matches!(param, Param::Callback(callback) if callback.params.contains(&wanted));
        self.signature.function.params.iter().any(refills)
    }

    /// The library has used up a cursor's piece and wants more. Input that was held back comes
    /// first; only then is `ask_host` run for a new pointer and count.
    pub fn refill(
        &mut self,
        object: Index,
        field: Index,
        ask_host: impl FnOnce() -> Result<(u64, u64), Failure>,
    ) -> Result<Room, Failure> {
        let cursor = self.cursors.iter_mut().find(|cursor| cursor.is(object, field));
        let cursor = cursor.ok_or(&Cause::Lie("it asked for input where none is lent"))?;
        if cursor.host != 0 {
            cursor.advance(cursor.piece.len);
        }
        if cursor.host == 0 || cursor.left == 0 {
            let (host, left) = ask_host()?;
            (cursor.host, cursor.left) = if host == 0 || left == 0 { (0, 0) } else { (host, left) };
        }
        cursor.lend(self.visit, REFILL_PIECE, true)?;
        Ok(cursor.piece)
    }
}
