//! Memory that stays lent to an object after the call that lent it.

use super::call::Call;
use super::formula::{Formula, Scope};
use super::objects::Record;
use super::shape::Shape;
use crate::compartment::{Room, Visit};
use crate::fault::{Cause, Failure};
use crate::sys::lock;
use crate::window::copy::{self, Unreachable, host_string_len};
use bulkhead_abi::contract::{Buffer, Expr, Index, Kept, MAX_KEPT, Param, Role};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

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
    shape: &'static Shape,
    until: Option<Formula>,
    /// The host's struct when it was lent.
    given: Vec<u64>,
    /// For each pointer field, its place in the block.
    rooms: Vec<Room>,
    /// Once set, the host may have freed its struct.
    finished: AtomicBool,
}

fn siblings<'a>(shape: &'a Shape, words: &'a [u64]) -> impl Scope + 'a {
    move |name: &Expr| match *name {
        Expr::Sibling(index) => Some(shape.place(index).value(words)),
        _ => None,
    }
}

/// The loans that one object keeps. Most objects have none, and never take the lock.
#[derive(Default)]
pub struct Loans(OnceLock<Mutex<[Option<Arc<Loan>>; MAX_KEPT]>>);

impl Clone for Loans {
    fn clone(&self) -> Self {
        Self(
            self.0.get().map_or_else(OnceLock::new, |loans| Mutex::new(lock(loans).clone()).into()),
        )
    }
}

impl Loans {
    pub fn get(&self, slot: usize) -> Option<Arc<Loan>> {
        lock(self.0.get()?)[slot].clone()
    }

    /// Frees the loan that was there, unless a copy of the object shares it.
    #[inline]
    pub fn replace(
        &self,
        visit: &Visit,
        slot: usize,
        loan: Option<Arc<Loan>>,
    ) -> Result<(), Failure> {
        if loan.is_none() && self.0.get().is_none() {
            return Ok(());
        }
        let old = std::mem::replace(&mut lock(self.0.get_or_init(Mutex::default))[slot], loan);
        old.and_then(Arc::into_inner).map_or(Ok(()), |old| visit.free(old.room.start as u32))
    }
}

impl Record {
    /// Frees what the window holds for an object that has ended.
    pub fn free(&self, visit: &Visit) -> Result<(), Failure> {
        (0..MAX_KEPT).try_for_each(|slot| self.kept.replace(visit, slot, None))?;
        visit.give_block(self.twin)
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
            _ if self.twin(object).is_none() => return Ok(0),
            Kept::Scratch { size } => {
                let len = self.size(&Formula::new(size))?;
                Loan {
                    host,
                    room: Room { start: self.visit.allocate(len.max(1), true)?.into(), len },
                    record: None,
                }
            }
            Kept::Record { layout, until } => lend_record(
                self.visit,
                &self.library.shapes[usize::from(*layout)],
                until.as_ref(),
                host,
            )?,
        };
        let inside = loan.room.start;
        if let Some(twin) = self.twin_mut(object) {
            twin.offered[usize::from(slot)] = Some(Box::new(loan));
        }
        Ok(inside)
    }

    /// Keeps or frees the loans that this call made, and copies out what records have gained.
    #[inline]
    pub fn settle_kept(&mut self) -> Result<(), Failure> {
        if self.signature.has_kept {
            self.settle_offers()?;
        }
        for twin in self.twins.iter().filter(|twin| !twin.param.cursors.is_empty()) {
            (0..MAX_KEPT)
                .filter_map(|slot| twin.record.kept.get(slot))
                .try_for_each(|loan| loan.copy_out(self.visit))?;
        }
        Ok(())
    }

    #[inline(never)]
    fn settle_offers(&mut self) -> Result<(), Failure> {
        let visit = self.visit;
        for param in &self.signature.function.params {
            let Param::Kept { object, slot, when, .. } = param else { continue };
            let stays = self.holds(&Formula::new(when));
            let Some(twin) = self.twin_mut(*object) else { continue };
            let loan = twin.offered[usize::from(*slot)].take();
            if stays {
                loan.iter().try_for_each(|loan| loan.copy_out(visit))?;
                twin.record.kept.replace(visit, usize::from(*slot), loan.map(Arc::from))?;
            } else if let Some(loan) = loan {
                visit.free(loan.room.start as u32)?;
            }
        }
        Ok(())
    }
}

fn lend_record(
    visit: &Visit,
    shape: &'static Shape,
    until: Option<&'static Expr>,
    host: u64,
) -> Result<Loan, Failure> {
    let mut given = vec![0; shape.words()];
    shape.read_host(host, &mut given)?;
    let fields = || shape.layout.fields.iter().zip(&shape.places);
    let mut rooms = Vec::new();
    let mut len = u64::from(shape.layout.size);
    for (field, place) in fields() {
        let size = match &field.role {
            _ if place.bits(&given) == 0 => None,
            Role::Buffer(buffer) => {
                Some(siblings(shape, &given).size(&Formula::new(&buffer.size))?)
            }
            Role::StringOut { size } => Some(siblings(shape, &given).size(&Formula::new(size))?),
            Role::StringIn { max } => Some(
                host_string_len(place.bits(&given), *max)?
                    .ok_or(&Cause::NoRoom("a string this long"))?,
            ),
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
    let (block, window) = (visit.allocate(len, true)?, visit.window());
    let mut inside: Vec<u64> =
        given.iter().zip(&shape.masks).map(|(word, masks)| word & masks.enters).collect();
    for ((field, place), room) in fields().zip(&mut rooms).filter(|(_, room)| room.start != 0) {
        room.start += u64::from(block);
        place.set(&mut inside, room.start);
        match &field.role {
            Role::StringOut { .. } => {
                window.write_bytes(room.start, &vec![UNWRITTEN; room.len as usize])?
            }
            Role::Buffer(buffer) if !buffer.flow.enters() => {}
            _ => window.copy_in(room.start, place.bits(&given), room.len)?,
        }
    }
    shape.write_window(window, block, &mut inside)?;
    let leaves = |role: &Role| match role {
        Role::Value { flow, .. } | Role::Buffer(Buffer { flow, .. }) => flow.leaves(),
        role => matches!(role, Role::StringOut { .. }),
    };
    let finished = AtomicBool::new(!fields().any(|(field, _)| leaves(&field.role)));
    let record = LentRecord { shape, until: until.map(Formula::new), given, rooms, finished };
    Ok(Loan { host, room: Room { start: block.into(), len }, record: Some(record) })
}

impl Loan {
    #[inline(never)]
    fn copy_out(&self, visit: &Visit) -> Result<(), Failure> {
        let Some(record) = self.record.as_ref().filter(|record| !record.finished.load(Relaxed))
        else {
            return Ok(());
        };
        let shape = record.shape;
        let window = visit.window();
        let (mut reply, mut checked, mut found) =
            (record.given.clone(), record.given.clone(), record.given.clone());
        shape.read_window(window, self.room.start as u32, &mut reply)?;
        shape.take_leaving(&mut checked, &reply);
        shape.read_host(self.host, &mut found)?;
        let mut updated = found.clone();
        shape.take_leaving(&mut updated, &reply);

        let scope = siblings(shape, &checked);
        for ((field, place), room) in
            shape.layout.fields.iter().zip(&shape.places).zip(&record.rooms)
        {
            let host = place.bits(&record.given);
            // SAFETY: the host lent the buffers for writing until `until` holds, and no copy is
            // longer than its room.
            unsafe {
                match &field.role {
                    _ if room.start == 0 => {}
                    Role::Buffer(buffer) if !buffer.flow.leaves() => {}
                    Role::Buffer(_) | Role::StringOut { .. } if place.bits(&reply) == 0 => {
                        place.set(&mut updated, 0)
                    }
                    Role::Buffer(buffer) => {
                        let filled = scope
                            .filled(buffer.filled.as_ref().map(Formula::new).as_ref(), room.len)?;
                        window.copy_out(room.start, host, filled)?;
                    }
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
                        };
                        copy::bytes(host, text.as_ptr() as u64, len as u64)
                            .map_err(|_| Unreachable::Host)?;
                    }
                    _ => {}
                }
            }
        }
        record.finished.store(record.until.is_some_and(|until| scope.holds(&until)), Relaxed);
        // SAFETY: the host lent the struct.
        Ok(unsafe { shape.update_host(self.host, &found, &updated) }?)
    }
}
