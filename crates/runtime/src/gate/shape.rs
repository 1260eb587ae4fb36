//! A contract's struct as words and masks, so that a call moves its fields without a branch each.

use crate::window::Window;
use crate::window::copy::{self, Unreachable};
use bulkhead_abi::contract::{Field, Flow, Index, Role, Scalar, Struct};

// `update_host` has one bit for each word.
const _: () = assert!(bulkhead_abi::contract::MAX_STRUCT_SIZE / 8 <= u64::BITS);

/// Where a field lies. Fields are aligned, so none spans two words.
#[derive(Clone, Copy)]
pub struct Place {
    word: u8,
    shift: u8,
    scalar: Scalar,
    mask: u64,
}

impl Place {
    fn of(field: &Field) -> Self {
        let shift = (field.offset % 8 * 8) as u8;
        let mask = u64::MAX >> (64 - 8 * field.scalar.size()) << shift;
        Self { word: (field.offset / 8) as u8, shift, scalar: field.scalar, mask }
    }

    pub fn offset(self) -> u64 {
        8 * u64::from(self.word) + u64::from(self.shift / 8)
    }

    /// Its bits, with zeros above them.
    #[inline]
    pub fn bits(self, words: &[u64]) -> u64 {
        (words[usize::from(self.word)] & self.mask) >> self.shift
    }

    #[inline]
    pub fn value(self, words: &[u64]) -> i128 {
        self.scalar.value(self.bits(words))
    }

    /// How much larger it is in `new` than in `old`, wrapping as the field does.
    #[inline]
    pub fn growth(self, old: &[u64], new: &[u64]) -> u64 {
        self.bits(new).wrapping_sub(self.bits(old)) & self.mask >> self.shift
    }

    #[inline]
    pub fn set(self, words: &mut [u64], bits: u64) {
        let word = &mut words[usize::from(self.word)];
        *word = *word & !self.mask | bits << self.shift & self.mask;
    }
}

/// The bits of one word that have each role.
#[derive(Clone, Copy, Default)]
pub struct Masks {
    pub enters: u64,
    pub leaves: u64,
    /// Cursors and their counts, which the library sees only while they are lent.
    pub cursors: u64,
}

/// A field that totals the bytes that a cursor has moved.
pub struct Total {
    pub place: Place,
    pub cursor: Index,
    pub is_input: bool,
}

pub struct Shape {
    pub layout: &'static Struct,
    size: u64,
    /// For each word.
    pub masks: Box<[Masks]>,
    /// For each field.
    pub places: Box<[Place]>,
    pub state: Option<Place>,
    pub totals: Box<[Total]>,
    /// With the longest string that each may hold.
    pub messages: Box<[(Place, u32)]>,
}

impl Shape {
    pub fn new(layout: &'static Struct) -> Self {
        let mut masks = vec![Masks::default(); layout.size.div_ceil(8) as usize];
        let (mut state, mut totals, mut messages) = (None, Vec::new(), Vec::new());
        for field in &layout.fields {
            let place = Place::of(field);
            let masks = &mut masks[usize::from(place.word)];
            match field.role {
                Role::Value { flow, totals: cursor } => {
                    masks.enters |= if flow.enters() { place.mask } else { 0 };
                    masks.leaves |= if flow.leaves() { place.mask } else { 0 };
                    totals.extend(cursor.filter(|_| flow.leaves()).map(|cursor| {
                        let role = &layout.fields[usize::from(cursor)].role;
                        Total {
                            place,
                            cursor,
                            is_input: matches!(role, Role::Cursor { flow: Flow::In, .. }),
                        }
                    }));
                }
                Role::Cursor { .. } | Role::Count => masks.cursors |= place.mask,
                Role::Message { max } => messages.push((place, max)),
                Role::State => state = Some(place),
                Role::Host | Role::Buffer(_) | Role::StringIn { .. } | Role::StringOut { .. } => {}
            }
        }
        let places = layout.fields.iter().map(Place::of).collect();
        Self {
            layout,
            size: layout.size.into(),
            masks: masks.into(),
            places,
            state,
            totals: totals.into(),
            messages: messages.into(),
        }
    }

    #[inline]
    pub fn place(&self, field: Index) -> Place {
        self.places[usize::from(field)]
    }

    #[inline]
    pub fn words(&self) -> usize {
        self.masks.len()
    }

    #[inline]
    fn bytes<'a>(&self, words: &'a mut [u64]) -> &'a mut [u8] {
        // SAFETY: words are plain bytes.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words))
        };
        &mut bytes[..self.size as usize]
    }

    #[inline]
    pub fn read_host(&self, at: u64, words: &mut [u64]) -> Result<(), Unreachable> {
        copy::read_host(at, self.bytes(words))
    }

    #[inline]
    pub fn read_window(
        &self,
        window: &Window,
        at: u32,
        words: &mut [u64],
    ) -> Result<(), Unreachable> {
        window.read_bytes(at.into(), self.bytes(words))
    }

    #[inline]
    pub fn write_window(
        &self,
        window: &Window,
        at: u32,
        words: &mut [u64],
    ) -> Result<(), Unreachable> {
        window.write_bytes(at.into(), self.bytes(words))
    }

    /// Gives `words` the fields that leave, from `reply`.
    #[inline]
    pub fn take_leaving(&self, words: &mut [u64], reply: &[u64]) {
        for ((word, reply), masks) in words.iter_mut().zip(reply).zip(&self.masks) {
            *word = *word & !masks.leaves | reply & masks.leaves;
        }
    }

    /// Writes the words of the host's struct that differ from `old`. The rest may be constant, or
    /// in use by another thread.
    ///
    /// # Safety
    /// The host must have lent the struct at `at`.
    #[inline]
    pub unsafe fn update_host(&self, at: u64, old: &[u64], new: &[u64]) -> Result<(), Unreachable> {
        let mut changed = old
            .iter()
            .zip(new)
            .rev()
            .fold(0_u64, |changed, (old, new)| changed << 1 | u64::from(old != new));
        while changed != 0 {
            let index = changed.trailing_zeros();
            changed &= changed - 1;
            let offset = 8 * u64::from(index);
            // SAFETY: the caller vouches for the struct, and this stops at its end.
            unsafe {
                copy::write_host_number(
                    at.wrapping_add(offset),
                    (self.size - offset).min(8) as u32,
                    new[index as usize],
                )
            }?;
        }
        Ok(())
    }
}
