//! Memory that stays lent to an object after the call that lent it.

use super::call::Call;
use super::expression::Scope;
use super::object::{Fields, read_host_fields, read_window_fields, write_window_field};
use super::objects::Record;
use crate::compartment::{Room, Visit};
use crate::fault::Failure;
use crate::window::copy::{self, Unreachable, host_string_len, write_host_number};
use arrayvec::ArrayVec;
use bulkhead_abi::contract::{Expr, Index, Kept, MAX_FIELDS, Param, Role, Struct};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Fills the room for an outgoing string, so that the part that was never written stays behind.
const UNWRITTEN: u8 = 0xff;

/// An object's copies share it, as they natively share the pointer.
pub struct Loan {
    pub host: u64,
    /// One block of the window's heap. A record's buffers follow it in the block.
    pub room: Room,
    record: Option<LentRecord>,
}

struct LentRecord {
    layout: &'static Struct,
    until: Option<&'static Expr>,
    /// The host's struct when it was lent.
    given: Fields,
    /// For each pointer field, its place in the block.
    rooms: ArrayVec<Room, MAX_FIELDS>,
    /// Once set, the host may have freed its struct.
    finished: AtomicBool,
}

fn siblings<'a>(layout: &'a Struct, fields: &'a Fields) -> impl Scope + 'a {
    move |name: &Expr| match *name {
        Expr::Sibling(index) => {
            Some(layout.fields.get(usize::from(index))?.scalar.value(fields[usize::from(index)]))
        }
        _ => None,
    }
}

impl Record {
    /// Frees the loans that no other record shares.
    pub fn free_kept(self, visit: &Visit) -> Result<(), Failure> {
        let mut last = self.kept.into_iter().flatten().filter_map(Arc::into_inner);
        last.try_for_each(|loan| visit.free(loan.room.start as u32))
    }
}

impl Call<'_> {
    /// Lends `host` to the object for this call. `settle_kept` decides whether the loan stays.
    pub fn lend_kept(
        &mut self,
        object: Index,
        slot: Index,
        kept: &'static Kept,
        host: u64,
    ) -> Result<u64, Failure> {
        let loan = match kept {
            _ if host == 0 || self.twin(object).is_none() => None,
            Kept::Scratch { size } => {
                let len = self.size(size)?;
                Some(Loan {
                    host,
                    room: Room { start: self.visit.allocate(len.max(1), true)?.into(), len },
                    record: None,
                })
            }
            Kept::Record { layout, until } => {
                Some(lend_record(self.visit, self.library.layout(*layout), until.as_ref(), host)?)
            }
        };
        let inside = loan.as_ref().map_or(0, |loan| loan.room.start);
        if let Some(twin) = self.twin_mut(object) {
            twin.offered[usize::from(slot)] = loan.map(Box::new);
        }
        Ok(inside)
    }

    /// Keeps or frees the loans that this call made, and copies out what records have gained.
    pub fn settle_kept(&mut self) -> Result<(), Failure> {
        let visit = self.visit;
        for param in &self.function.params {
            let Param::Kept { object, slot, when, .. } = param else { continue };
            let stays = self.holds(when);
            let Some(twin) = self.twin_mut(*object) else { continue };
            let loan = twin.offered[usize::from(*slot)].take();
            if stays {
                loan.iter().try_for_each(|loan| loan.copy_out(visit))?;
                twin.record.kept[usize::from(*slot)] = loan.map(Arc::from);
                twin.record_changed = true;
            } else if let Some(loan) = loan {
                visit.free(loan.room.start as u32)?;
            }
        }
        let streaming = self.twins.iter().filter(|twin| !twin.object.cursors.is_empty());
        streaming
            .flat_map(|twin| twin.record.kept.iter().flatten())
            .try_for_each(|loan| loan.copy_out(visit))
    }
}

fn lend_record(
    visit: &Visit,
    layout: &'static Struct,
    until: Option<&'static Expr>,
    host: u64,
) -> Result<Loan, Failure> {
    let given = read_host_fields(layout, host)?;
    let mut rooms = ArrayVec::new();
    let mut len = u64::from(layout.size);
    for (field, &pointer) in layout.fields.iter().zip(&given) {
        let size = match &field.role {
            _ if pointer == 0 => None,
            Role::Buffer(buffer) => Some(siblings(layout, &given).size(&buffer.size)?),
            Role::StringOut { size } => Some(siblings(layout, &given).size(size)?),
            Role::StringIn { max } => {
                Some(host_string_len(pointer, *max)?.ok_or(Failure::NoRoom("a string this long"))?)
            }
            _ => None,
        };
        rooms.push(
            size.map_or(Room::default(), |size| Room {
                start: len.next_multiple_of(16),
                len: size,
            }),
        );
        // The extra byte stays zero, and ends a string.
        len = size.map_or(len, |size| len.next_multiple_of(16) + size + 1);
    }
    let block = visit.allocate(len, true)?;
    for ((field, &value), room) in layout.fields.iter().zip(&given).zip(&mut rooms) {
        let value = match &field.role {
            Role::Value { flow, .. } if flow.enters() => value,
            _ if room.start == 0 => continue,
            role => {
                room.start += u64::from(block);
                if matches!(role, Role::StringIn { .. })
                    || matches!(role, Role::Buffer(buffer) if buffer.flow.enters())
                {
                    visit.window().copy_in(room.start, value, room.len)?;
                } else if matches!(role, Role::StringOut { .. }) {
                    visit.window().write_bytes(room.start, &vec![UNWRITTEN; room.len as usize])?;
                }
                room.start
            }
        };
        write_window_field(visit.window(), block, field, value)?;
    }
    let record = LentRecord { layout, until, given, rooms, finished: AtomicBool::new(false) };
    Ok(Loan { host, room: Room { start: block.into(), len }, record: Some(record) })
}

impl Loan {
    fn copy_out(&self, visit: &Visit) -> Result<(), Failure> {
        let Some(record) = self.record.as_ref().filter(|record| !record.finished.load(Relaxed))
        else {
            return Ok(());
        };
        let (window, layout) = (visit.window(), record.layout);
        let reply = read_window_fields(window, layout, self.room.start as u32)?;
        let mut checked = record.given.clone();
        for (index, field) in layout.fields.iter().enumerate() {
            if matches!(field.role, Role::Value { flow, .. } if flow.leaves()) {
                checked[index] = reply[index];
            }
        }
        let scope = siblings(layout, &checked);
        for (index, field) in layout.fields.iter().enumerate() {
            let (room, host) = (record.rooms[index], record.given[index]);
            // SAFETY: the host lent the struct and its buffers for writing, until `until` holds,
            // and no copy is longer than its room.
            unsafe {
                let set = |value| {
                    write_host_number(
                        self.host.wrapping_add(field.offset.into()),
                        field.scalar.size(),
                        value,
                    )
                };
                match &field.role {
                    Role::Value { flow, .. } if flow.leaves() => set(checked[index])?,
                    Role::Buffer(buffer) if !buffer.flow.leaves() => {}
                    Role::Buffer(_) | Role::StringOut { .. } if host == 0 => {}
                    Role::Buffer(_) | Role::StringOut { .. } if reply[index] == 0 => set(0)?,
                    Role::Buffer(buffer) => window.copy_out(
                        room.start,
                        host,
                        scope.filled(buffer.filled.as_ref(), room.len)?,
                    )?,
                    Role::StringOut { .. } => {
                        let mut text = vec![0; room.len as usize];
                        let len = match window.read_string(room.start, &mut text)? {
                            terminated if terminated.len() < room.len as usize => {
                                terminated.len() + 1
                            }
                            cut => cut
                                .iter()
                                .rposition(|byte| *byte != UNWRITTEN)
                                .map_or(0, |last| last + 1),
                        } as u64;
                        copy::bytes(host, text.as_ptr() as u64, len)
                            .map_err(|_| Unreachable::Host)?;
                    }
                    _ => {}
                }
            }
        }
        record.finished.store(record.until.is_some_and(|until| scope.holds(until)), Relaxed);
        Ok(())
    }
}
