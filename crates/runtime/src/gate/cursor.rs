//! Streams: pointers in an object that move through the host's buffers, a piece at a time.

use super::call::Call;
use super::expression::Scope;
use super::object::Fields;
use crate::compartment::Room;
use crate::fault::Failure;
use crate::window::copy::Unreachable;
use bulkhead_abi::contract::{CallbackParam, Flow, Index, Param, Pieces, Role, Struct};
use bulkhead_abi::layout::PAGE;

/// The most that one cursor lends at once, where the contract allows pieces.
const LARGEST_PIECE: u64 = 256 << 20;
/// The piece for a cursor that a callback refills.
const REFILL_PIECE: u64 = 64 << 10;

pub struct Cursor {
    object: Index,
    pointer: Index,
    count: Index,
    flow: Flow,
    /// The host's pointer and count, at the start of the piece.
    host: u64,
    left: u64,
    /// What the library has in their place. A null pointer is passed as null, with its count.
    piece: Room,
    /// Where pieces go, if a callback refills this cursor.
    refill_area: Option<u64>,
    /// Bytes that the last run of the function moved.
    moved: u64,
    /// Whether that run used up a piece that was cut short.
    starved: bool,
}

impl Cursor {
    pub fn covers(&self, object: Index, field: Index) -> bool {
        self.object == object && (self.pointer == field || self.count == field)
    }

    fn holds_back(&self) -> bool {
        self.piece.len < self.left
    }

    fn advance(&mut self, bytes: u64) {
        self.host = self.host.wrapping_add(bytes);
        self.left -= bytes;
        self.moved += bytes;
    }
}

impl Call<'_> {
    /// Runs a function that has objects, in as many pieces as its cursors need.
    pub fn run_with_objects(&mut self) -> Result<(), Failure> {
        self.open_cursors()?;
        let stream = match &self.function.pieces {
            Some(Pieces::Stream { first, again, until_last }) => {
                Some((first, again, until_last.as_slice()))
            }
            _ => None,
        };
        let largest = self
            .visit
            .compartment
            .limits
            .memory
            .map_or(LARGEST_PIECE, |memory| LARGEST_PIECE.min(memory / 8));
        let (mut input, output) = match stream {
            Some((first, ..)) => {
                (self.evaluate(first).unwrap_or(0).clamp(1, largest.into()) as u64, largest)
            }
            None => (u64::MAX, u64::MAX),
        };
        let mut earlier = None;
        loop {
            let mark = self.visit.mark();
            for index in 0..self.cursors.len() {
                self.lend_piece(index, input, output, stream.is_some())?;
            }
            let held_back =
                self.cursors.iter().any(|cursor| cursor.flow.enters() && cursor.holds_back());
            self.write_twins()?;
            self.invoke(stream.filter(|_| held_back).map_or(&[], |(.., until_last)| until_last))?;
            self.read_twins()?;
            self.check_reply()?;
            if !stream.is_some_and(|(_, again, _)| self.holds(again)) {
                return Ok(());
            }
            if self.cursors.iter().all(|cursor| cursor.moved == 0) {
                // One native call would not have complained of this lack of progress.
                self.result = earlier.unwrap_or(self.result);
                return Ok(());
            }
            if !self.cursors.iter().any(|cursor| cursor.starved) {
                return Ok(());
            }
            self.visit.end_loans_since(mark)?;
            (earlier, input, self.bytes_in) = (Some(self.result), (2 * input).min(largest), 0);
        }
    }

    fn open_cursors(&mut self) -> Result<(), Failure> {
        for twin in &self.twins {
            if twin.object.cursors.is_empty() || !self.holds(&twin.object.cursors_when) {
                continue;
            }
            for &pointer in &twin.object.cursors {
                let Role::Cursor { flow, count } =
                    twin.record.layout.fields[usize::from(pointer)].role
                else {
                    continue;
                };
                let refills = CallbackParam::Refills { object: twin.param, cursor: pointer };
                let refills = |param: &Param| matches!(param, Param::Callback(callback) if callback.params.contains(&refills));
                let refill_area = self
                    .function
                    .params
                    .iter()
                    .any(refills)
                    .then(|| self.visit.lend(REFILL_PIECE))
                    .transpose()?;
                self.cursors.push(Cursor {
                    object: twin.param,
                    pointer,
                    count,
                    flow,
                    host: twin.fields[usize::from(pointer)],
                    left: twin.field(count).max(0) as u64,
                    piece: Room::default(),
                    refill_area: refill_area.map(|room| room.start),
                    moved: 0,
                    starved: false,
                });
            }
        }
        Ok(())
    }

    fn lend_piece(
        &mut self,
        index: usize,
        input: u64,
        output: u64,
        may_cut: bool,
    ) -> Result<(), Failure> {
        let (visit, cursor) = (self.visit, &mut self.cursors[index]);
        cursor.moved = 0;
        cursor.piece = match cursor.refill_area {
            _ if cursor.host == 0 => Room { start: 0, len: cursor.left },
            Some(start) => Room { start, len: cursor.left.min(REFILL_PIECE) },
            None => {
                visit.lend(cursor.left.min(if cursor.flow.enters() { input } else { output }))?
            }
        };
        if cursor.host == 0 {
            return Ok(());
        }
        // A host may promise more input than it has mapped, knowing that the stream ends sooner.
        while cursor.flow.enters()
            && let Err(side) =
                visit.window().copy_in(cursor.piece.start, cursor.host, cursor.piece.len)
        {
            let first_page = u64::from(PAGE) - cursor.host % u64::from(PAGE);
            if side == Unreachable::Window || !may_cut || cursor.piece.len <= first_page {
                return Err(side.into());
            }
            cursor.piece.len = first_page.max(cursor.piece.len / 2);
        }
        if cursor.flow.leaves() { visit.set_fence(cursor.piece) } else { Ok(()) }
    }

    /// What the library sees in a cursor's or count's field.
    #[inline]
    pub fn cursor_field(&self, object: Index, field: Index) -> u64 {
        let cursor = self.cursors.iter().find(|cursor| cursor.covers(object, field));
        cursor.map_or(0, |cursor| {
            if cursor.pointer == field { cursor.piece.start } else { cursor.piece.len }
        })
    }

    /// Checks where the library left an object's cursors, and copies out what it produced.
    pub fn settle_cursors(&mut self, object: Index, reply: &Fields) -> Result<(), Failure> {
        let visit = self.visit;
        let Some(twin) = self.twins.iter_mut().find(|twin| twin.param == object) else {
            return Ok(());
        };
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.object == object) {
            let (pointer, count) =
                (reply[usize::from(cursor.pointer)], reply[usize::from(cursor.count)]);
            let used = cursor
                .piece
                .len
                .checked_sub(count)
                .ok_or(Failure::invalid_reply("a cursor's count grew"))?;
            let expected = if cursor.host == 0 { 0 } else { cursor.piece.start + used };
            let drops_null_count = cursor.host == 0 && cursor.refill_area.is_some();
            if pointer != expected || (cursor.host == 0 && used != 0 && !drops_null_count) {
                return Err(Failure::invalid_reply("a cursor and its count do not agree"));
            }
            cursor.starved = cursor.holds_back() && count == 0;
            if cursor.host == 0 {
                cursor.left = count;
            } else {
                if cursor.flow.leaves() {
                    visit.check_fence(cursor.piece)?;
                    // SAFETY: the host lent `left` bytes for writing, and the piece is no longer.
                    unsafe { visit.window().copy_out(cursor.piece.start, cursor.host, used) }?;
                }
                cursor.advance(used);
            }
            twin.fields[usize::from(cursor.pointer)] = cursor.host;
            twin.fields[usize::from(cursor.count)] = cursor.left;
        }
        Ok(())
    }

    /// How much a field that totals `cursor` may have grown in the last run.
    #[inline]
    pub fn allowed_growth(&self, object: Index, layout: &Struct, cursor: Index) -> u64 {
        let moved = self
            .cursors
            .iter()
            .find(|lent| lent.covers(object, cursor))
            .map_or(0, |lent| lent.moved);
        let is_input =
            matches!(layout.fields[usize::from(cursor)].role, Role::Cursor { flow: Flow::In, .. });
        moved + if is_input { self.bytes_in } else { 0 }
    }

    /// The library has used up a cursor's piece and wants more. Input that was held back comes
    /// first; only then is `ask_host` run for a new pointer and count.
    pub fn refill(
        &mut self,
        object: Index,
        field: Index,
        ask_host: impl FnOnce() -> Result<(u64, u64), Failure>,
    ) -> Result<Room, Failure> {
        let index = self.cursors.iter().position(|cursor| cursor.covers(object, field));
        let index = index.ok_or(Failure::invalid_reply("it asked for input where none is lent"))?;
        let cursor = &mut self.cursors[index];
        if cursor.host != 0 {
            cursor.advance(cursor.piece.len);
        }
        if cursor.host == 0 || cursor.left == 0 {
            let (host, left) = ask_host()?;
            (cursor.host, cursor.left) = if host == 0 || left == 0 { (0, 0) } else { (host, left) };
        }
        let moved = cursor.moved;
        self.lend_piece(index, 0, 0, true)?;
        self.cursors[index].moved = moved;
        Ok(self.cursors[index].piece)
    }
}
