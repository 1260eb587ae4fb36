//! Structs that the host owns and the library works on, each through a twin inside the window.

use super::anchor::Anchor;
use super::call::Call;
use super::formula::Scope;
use super::kept::Loan;
use super::lasting;
use super::objects::{Record, next_serial};
use super::signature::{Change, ObjectParam};
use crate::fault::{Cause, Failure};
use crate::sys::lock;
use bulkhead_abi::contract::{Life, MAX_KEPT, MAX_OBJECTS, MAX_STRUCT_SIZE};
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// An object during a call.
pub struct Twin<'a> {
    pub param: &'static ObjectParam,
    pub host: u64,
    pub record: Arc<Record>,
    /// The host's struct as the call found it.
    found: &'a mut [u64],
    /// The host's struct as the checked replies so far would leave it.
    pub checked: &'a mut [u64],
    /// The latest copy of the twin.
    pub inside: &'a mut [u64],
    /// Loans that this call makes, and that may or may not be kept.
    pub offered: [Option<Box<Loan>>; MAX_KEPT],

    lives: bool,
}

pub type Room = [MaybeUninit<u64>; 3 * MAX_OBJECTS * MAX_STRUCT_SIZE as usize / 8];

/// Hands out room on the stack for copies of structs, and touches only what they need.
pub struct Images<'a>(&'a mut [MaybeUninit<u64>]);

impl<'a> Images<'a> {
    #[inline(always)]
    pub fn room() -> Room {
        [MaybeUninit::uninit(); _]
    }

    pub fn new(room: &'a mut Room) -> Self {
        Self(room)
    }

    #[inline]
    fn take_three(&mut self, words: usize) -> [&'a mut [u64]; 3] {
        let (taken, rest) = std::mem::take(&mut self.0).split_at_mut(3 * words);
        self.0 = rest;
        taken.fill(MaybeUninit::new(0));
        // SAFETY: every word was just written.
        let (first, rest) = unsafe { taken.assume_init_mut() }.split_at_mut(words);
        let (second, third) = rest.split_at_mut(words);
        [first, second, third]
    }
}

impl<'a> Call<'a> {
    pub fn open_objects(
        &mut self,
        mut images: Images<'a>,
        anchor: Option<Anchor>,
    ) -> Result<(), Failure> {
        for param in &self.signature.objects {
            let (index, shape) = (usize::from(param.index), param.shape);
            let host = self.arguments[index].host;
            self.arguments[index].inside = 0;
            if host == 0 {
                continue;
            }
            let [found, checked, inside] = images.take_three(shape.words());
            shape.read_host(host, found)?;
            checked.copy_from_slice(found);
            let record = if param.is_new {
                Arc::new(self.create(param, host, checked, anchor)?)
            } else {
                let record = self.library.find_object(
                    shape,
                    host,
                    shape.state.map_or(0, |state| state.bits(found)),
                );
                match record.filter(|record| record.epoch == self.visit.epoch()) {
                    Some(record) => record,
                    None if matches!(param.life, Life::UseOrNull) => continue,
                    None => return Err(&Cause::Stale),
                }
            };
            if !param.is_new {
                shape.read_window(self.visit.window(), record.twin, inside)?;
            }
            self.arguments[index].inside = record.twin.into();
            let offered = Default::default();
            self.twins.push(Twin {
                param,
                host,
                record,
                found,
                checked,
                inside,
                offered,

                lives: true,
            });
        }
        Ok(())
    }

    fn create(
        &self,
        param: &ObjectParam,
        host: u64,
        checked: &mut [u64],
        anchor: Option<Anchor>,
    ) -> Result<Record, Failure> {
        let &Life::Create { destructor, copy_of, .. } = param.life else {
            return Err(&Cause::Stale);
        };
        let source = copy_of.and_then(|source| self.twin(source));
        match source {
            Some(source) if source.host == host => return Err(&Cause::Stale),
            Some(source) => checked.copy_from_slice(source.checked),
            // What the host has not set yet is its own garbage, and stays out.
            None => checked
                .iter_mut()
                .zip(&param.shape.masks)
                .for_each(|(word, masks)| *word &= !masks.enters),
        }
        let (notes, kept) = source
            .map(|source| {
                (
                    source.record.notes.each_ref().map(|note| note.load(Relaxed).into()),
                    source.record.kept.clone(),
                )
            })
            .unwrap_or_default();
        let (library, shape, epoch) = (self.library, param.shape, self.visit.epoch());
        let twin = self.visit.take_block()?;
        Ok(Record {
            library,
            shape,
            serial: next_serial(),
            twin,
            epoch,
            destructor,
            anchor,
            notes,
            kept,
        })
    }

    /// Shows the library the fields that enter. Cursors that are not lent are null.
    #[inline]
    pub fn write_twins(&mut self) -> Result<(), Failure> {
        for twin in &mut self.twins {
            let shape = twin.param.shape;
            for ((word, checked), masks) in
                twin.inside.iter_mut().zip(&*twin.checked).zip(&shape.masks)
            {
                *word = *word & !(masks.enters | masks.cursors) | checked & masks.enters;
            }
            self.cursors
                .iter()
                .filter(|cursor| cursor.object == twin.param.index)
                .for_each(|cursor| cursor.show(twin.inside));
            shape.write_window(self.visit.window(), twin.record.twin, twin.inside)?;
        }
        Ok(())
    }

    /// Takes the library's changes to its twins, as far as the contract allows them.
    #[inline]
    pub fn read_twins(&mut self) -> Result<(), Failure> {
        let window = self.visit.window();
        for twin in &mut self.twins {
            let (object, shape) = (twin.param.index, twin.param.shape);
            shape.read_window(window, twin.record.twin, twin.inside)?;
            for cursor in self.cursors.iter_mut().filter(|cursor| cursor.object == object) {
                cursor.settle(self.visit, twin.inside, twin.checked)?;
            }
            for total in &shape.totals {
                let cursor = self.cursors.iter().find(|cursor| cursor.is(object, total.cursor));
                let allowed = cursor.map_or(0, |cursor| cursor.moved)
                    + if total.is_input { self.bytes_in } else { 0 };
                // A host that takes the difference across a call must not see it fall.
                let is_reset = cursor.is_none() && total.place.bits(twin.inside) == 0;
                if total.place.growth(twin.checked, twin.inside) > allowed && !is_reset {
                    return Err(&Cause::Lie(
                        "a running total grew by more than the bytes that moved",
                    ));
                }
            }
            shape.take_leaving(twin.checked, twin.inside);
            for &(place, max) in &shape.messages {
                place
                    .set(twin.checked, lasting::message(self.visit, place.bits(twin.inside), max)?);
            }
        }
        Ok(())
    }

    /// After a valid reply: updates the host's structs and the table.
    pub fn close_objects(&mut self, anchor: &Cell<Option<Anchor>>) -> Result<(), Failure> {
        self.settle_kept()?;
        self.apply_effects()?;
        // Conditions may name any object, so all are decided before one is closed.
        for index in 0..self.twins.len() {
            let param = self.twins[index].param;
            self.twins[index].lives = self.holds(&param.when) == param.is_new;
        }
        for twin in &mut self.twins {
            twin.update_host(self.signature.has_callbacks)?;
        }
        for twin in &self.twins {
            if twin.lives && twin.param.is_new {
                anchor.set(None);
                lock(&self.visit.compartment.objects)
                    .records
                    .insert(twin.host, twin.record.clone());
            } else if !twin.lives
                && (twin.param.is_new || self.library.remove_object(twin.host).is_some())
            {
                anchor.set(twin.record.anchor);
                twin.record.free(self.visit)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn apply_effects(&self) -> Result<(), Failure> {
        for (formula, change) in &self.signature.effects {
            let value = self.evaluate(formula).unwrap_or(0) as i64;
            let (Change::Note(object, index) | Change::Release(object, index)) = *change;
            match (self.twin(object), change) {
                (Some(twin), Change::Note(..)) => {
                    twin.record.notes[usize::from(index)].store(value, Relaxed)
                }
                (Some(twin), Change::Release(..)) if value != 0 => {
                    twin.record.kept.replace(self.visit, index.into(), None)?
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Twin<'_> {
    #[inline]
    fn update_host(&mut self, had_callbacks: bool) -> Result<(), Failure> {
        let shape = self.param.shape;
        if self.param.is_new && !self.lives {
            // Of a creation that failed, the host sees only the message.
            self.inside.copy_from_slice(self.checked);
            self.checked.copy_from_slice(self.found);
            shape
                .messages
                .iter()
                .for_each(|(place, _)| place.set(self.checked, place.bits(self.inside)));
        }
        if had_callbacks {
            // Keep what a callback did to the struct, but for what the library would overwrite.
            self.inside.copy_from_slice(self.checked);
            shape.read_host(self.host, self.found)?;
            self.checked.copy_from_slice(self.found);
            shape.take_leaving(self.checked, self.inside);
            let cursors =
                self.param.cursors.iter().flat_map(|cursor| [cursor.pointer, cursor.count]);
            for place in cursors
                .map(|field| shape.place(field))
                .chain(shape.messages.iter().map(|(place, _)| *place))
            {
                place.set(self.checked, place.bits(self.inside));
            }
        }
        if let Some(state) = shape.state {
            state.set(self.checked, if self.lives { self.record.serial } else { 0 });
        }
        // SAFETY: the host lent the struct, and each value is checked or the host's own.
        unsafe { shape.update_host(self.host, self.found, self.checked) }?;
        Ok(())
    }
}
