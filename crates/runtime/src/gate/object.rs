//! Structs that the host owns and the library works on, each through a twin inside the window.

use super::anchor::Anchor;
use super::call::Call;
use super::expression::Scope;
use super::kept::Loan;
use super::lasting;
use super::objects::Record;
use crate::fault::Failure;
use crate::sys::lock;
use crate::window::Window;
use crate::window::copy::{self, Unreachable, write_host_number};
use arrayvec::ArrayVec;
use bulkhead_abi::contract::{
    Effect, Field, Index, Life, MAX_FIELDS, MAX_KEPT, MAX_OBJECTS, MAX_STRUCT_SIZE, Object, Param,
    Role, Struct,
};
use std::cell::Cell;
use std::mem::MaybeUninit;

/// One word for each field of a struct.
pub type Fields = ArrayVec<u64, MAX_FIELDS>;

/// An object during a call.
pub struct Twin {
    pub param: Index,
    pub object: &'static Object,
    pub host: u64,
    pub record: Record,
    /// The host's struct as the call found it.
    found: Fields,
    /// The host's struct as the checked replies so far would leave it.
    pub fields: Fields,
    /// Loans that this call makes, and that may or may not be kept.
    pub offered: [Option<Box<Loan>>; MAX_KEPT],
    /// Whether the notes or kept loans have changed.
    pub record_changed: bool,
}

/// Copies a whole struct once, with `copy(destination)`, and splits it into fields.
#[inline]
pub fn read_fields(
    layout: &Struct,
    copy: impl FnOnce(u64) -> Result<(), Unreachable>,
) -> Result<Fields, Unreachable> {
    let mut bytes = MaybeUninit::<[u8; MAX_STRUCT_SIZE as usize + 8]>::uninit();
    let start = bytes.as_mut_ptr().cast::<u8>();
    assert!(layout.size <= MAX_STRUCT_SIZE);
    // SAFETY: the struct and the word after it are inside `bytes`, and both are written before
    // any field, which starts inside the struct, is read.
    unsafe {
        start.add(layout.size as usize).write_bytes(0, 8);
        copy(start as u64)?;
        let word = |field: &Field| {
            start.add(field.offset.min(layout.size) as usize).cast::<u64>().read_unaligned()
        };
        Ok(layout.fields.iter().map(|field| field.scalar.value(word(field)) as u64).collect())
    }
}

pub fn read_host_fields(layout: &Struct, at: u64) -> Result<Fields, Unreachable> {
    read_fields(layout, |to| {
        // SAFETY: `read_fields` gives room for the struct.
        unsafe { copy::bytes(to, at, layout.size.into()) }.map_err(|_| Unreachable::Host)
    })
}

pub fn read_window_fields(
    window: &Window,
    layout: &Struct,
    at: u32,
) -> Result<Fields, Unreachable> {
    // SAFETY: `read_fields` gives room for the struct.
    read_fields(layout, |to| unsafe { window.copy_out(at.into(), to, layout.size.into()) })
}

#[inline]
pub fn write_window_field(
    window: &Window,
    at: u32,
    field: &Field,
    value: u64,
) -> Result<(), Unreachable> {
    window.write_bytes(
        u64::from(at) + u64::from(field.offset),
        &value.to_le_bytes()[..field.scalar.size() as usize],
    )
}

impl Twin {
    #[inline]
    pub fn field(&self, index: Index) -> i128 {
        self.record.layout.fields[usize::from(index)].scalar.value(self.fields[usize::from(index)])
    }

    fn is_new(&self) -> bool {
        matches!(self.object.life, Life::Create { .. })
    }
}

impl Call<'_> {
    #[inline]
    pub fn open_objects(&mut self) -> Result<(), Failure> {
        // Those that exist come first, so that a stale one fails the call before any is made.
        for creating in [false, true] {
            for (index, param) in self.function.params.iter().enumerate() {
                if let Param::Object(object) = param
                    && creating == matches!(object.life, Life::Create { .. })
                    && self.arguments[index].host != 0
                {
                    self.open_object(index, object)?;
                }
            }
        }
        Ok(())
    }

    fn open_object(&mut self, index: usize, object: &'static Object) -> Result<(), Failure> {
        let (host, layout) = (self.arguments[index].host, self.library.layout(object.layout));
        let found = read_host_fields(layout, host)?;
        let mut fields = found.clone();
        let record = match object.life {
            Life::Create { destructor, copy_of, .. } => {
                let source = copy_of.and_then(|source| self.twin(source));
                if source.is_some_and(|source| source.host == host) {
                    return Err(Failure::Stale);
                }
                // What the host has not set yet is its own garbage, and stays out.
                for (value, field) in fields.iter_mut().zip(&layout.fields) {
                    if matches!(field.role, Role::Value { .. }) {
                        *value = 0;
                    }
                }
                fields = source.map_or(fields, |source| source.fields.clone());
                let (notes, kept) = source
                    .map(|source| (source.record.notes, source.record.kept.clone()))
                    .unwrap_or_default();
                let twin = self.visit.allocate(layout.size.into(), true)?;
                let (library, epoch) = (self.library, self.visit.epoch());
                Record {
                    library,
                    layout,
                    serial: 0,
                    twin,
                    epoch,
                    destructor,
                    anchor: None,
                    notes,
                    kept,
                }
            }
            _ => match self
                .library
                .find_object(layout, host)
                .filter(|record| record.epoch == self.visit.epoch())
            {
                Some(record) => record,
                None if object.life == Life::UseOrNull => {
                    self.arguments[index].inside = 0;
                    return Ok(());
                }
                None => return Err(Failure::Stale),
            },
        };
        self.arguments[index].inside = record.twin.into();
        self.twins.push(Twin {
            param: index as Index,
            object,
            host,
            record,
            found,
            fields,
            offered: Default::default(),
            record_changed: false,
        });
        Ok(())
    }

    /// Shows the library the fields that enter. Cursors that are not lent are null.
    pub fn write_twins(&self) -> Result<(), Failure> {
        for twin in &self.twins {
            for (index, field) in twin.record.layout.fields.iter().enumerate() {
                let value = match field.role {
                    Role::Value { flow, .. } if flow.enters() => twin.fields[index],
                    Role::Cursor { .. } | Role::Count => {
                        self.cursor_field(twin.param, index as Index)
                    }
                    _ => continue,
                };
                write_window_field(self.visit.window(), twin.record.twin, field, value)?;
            }
        }
        Ok(())
    }

    /// Takes the library's changes to its twins, as far as the contract allows them.
    pub fn read_twins(&mut self) -> Result<(), Failure> {
        for index in 0..self.twins.len() {
            let Twin { param, record: Record { layout, twin, .. }, .. } = self.twins[index];
            let reply = read_window_fields(self.visit.window(), layout, twin)?;
            self.settle_cursors(param, &reply)?;
            for (position, field) in layout.fields.iter().enumerate() {
                let (old, new) = (self.twins[index].fields[position], reply[position]);
                self.twins[index].fields[position] = match field.role {
                    Role::Value { flow, totals } if flow.leaves() => {
                        let grown = field.scalar.value(new.wrapping_sub(old)) as u64;
                        if totals.is_some_and(|cursor| {
                            new != 0 && grown > self.allowed_growth(param, layout, cursor)
                        }) {
                            return Err(Failure::invalid_reply(
                                "a running total grew by more than the bytes that moved",
                            ));
                        }
                        new
                    }
                    Role::Message { max } => lasting::string(self.visit.window(), new, max)?,
                    _ => continue,
                };
            }
        }
        Ok(())
    }

    /// After a valid reply: updates the host's structs and the table.
    pub fn close_objects(&mut self, anchor: &Cell<Option<Anchor>>) -> Result<(), Failure> {
        self.settle_kept()?;
        self.apply_effects();
        // Conditions may name any object, so all are decided before one is closed.
        let lives = |twin: &Twin| match &twin.object.life {
            Life::Create { when, .. } => self.holds(when),
            Life::Destroy { when } => !self.holds(when),
            Life::Use | Life::UseOrNull => true,
        };
        let lives: ArrayVec<bool, MAX_OBJECTS> = self.twins.iter().map(lives).collect();
        for (index, &lives) in lives.iter().enumerate() {
            self.write_host_struct(index, lives)?;
        }
        while let Some(twin) = self.twins.pop() {
            self.store(twin, lives[self.twins.len()], anchor)?;
        }
        Ok(())
    }

    fn apply_effects(&mut self) {
        for effect in &self.function.effects {
            let (Effect::Set { object, value: expr, .. }
            | Effect::Release { object, when: expr, .. }) = effect;
            let value = self.evaluate(expr).unwrap_or(0) as i64;
            let Some(twin) = self.twin_mut(*object) else { continue };
            twin.record_changed |= match *effect {
                Effect::Set { note, .. } => {
                    std::mem::replace(&mut twin.record.notes[usize::from(note)], value) != value
                }
                Effect::Release { slot, .. } => {
                    value != 0 && twin.record.kept[usize::from(slot)].take().is_some()
                }
            };
        }
    }

    /// Writes only what changed: the struct may be constant, or a callback may have edited it.
    fn write_host_struct(&mut self, index: usize, lives: bool) -> Result<(), Failure> {
        let twin = &mut self.twins[index];
        if twin.is_new() && lives {
            twin.record.serial = lock(&self.visit.compartment.objects).next_serial();
        }
        for (position, field) in twin.record.layout.fields.iter().enumerate() {
            let value = match field.role {
                Role::State if lives => twin.record.serial,
                Role::State => 0,
                Role::Message { .. } => twin.fields[position],
                _ if twin.is_new() && !lives => continue,
                _ => twin.fields[position],
            };
            let is_lent =
                self.cursors.iter().any(|cursor| cursor.covers(twin.param, position as Index));
            if value != twin.found[position] || is_lent {
                // SAFETY: the host lent the struct, and the value is checked or the host's own.
                unsafe {
                    write_host_number(
                        twin.host.wrapping_add(field.offset.into()),
                        field.scalar.size(),
                        value,
                    )
                }?;
            }
        }
        Ok(())
    }

    fn store(
        &self,
        mut twin: Twin,
        lives: bool,
        anchor: &Cell<Option<Anchor>>,
    ) -> Result<(), Failure> {
        let is_new = twin.is_new();
        let replaced = if !lives {
            let removed = if is_new { None } else { self.library.remove_object(twin.host) };
            if let Some(removed) = &removed {
                anchor.set(removed.anchor);
            }
            self.visit.free(twin.record.twin)?;
            twin.record.free_kept(self.visit)?;
            removed
        } else if is_new || twin.record_changed {
            if is_new {
                twin.record.anchor = anchor.take();
            }
            lock(&self.visit.compartment.objects).records.insert(twin.host, twin.record)
        } else {
            None
        };
        replaced
            .filter(|old| old.epoch == self.visit.epoch())
            .map_or(Ok(()), |old| old.free_kept(self.visit))
    }
}
