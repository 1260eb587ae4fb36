//! A set of offsets into the code, at one bit each.

use std::ops::Range;

pub struct Offsets(Vec<u64>);

impl Offsets {
    /// An empty set that can take any offset below `limit`.
    pub fn below(limit: usize) -> Self {
        Self(vec![0; limit.div_ceil(64)])
    }

    pub fn insert(&mut self, offset: usize) {
        self.0[offset / 64] |= 1 << (offset % 64);
    }

    pub fn remove(&mut self, offsets: Range<usize>) {
        for offset in offsets {
            self.0[offset / 64] &= !(1 << (offset % 64));
        }
    }

    /// False for any offset past the limit.
    pub fn contains(&self, offset: usize) -> bool {
        self.0.get(offset / 64).is_some_and(|word| word >> (offset % 64) & 1 == 1)
    }

    /// The lowest member that `other`, a set with the same limit, lacks.
    pub fn first_outside(&self, other: &Self) -> Option<usize> {
        let strays = self.0.iter().zip(&other.0).map(|(ours, theirs)| ours & !theirs);
        let (index, word) = strays.enumerate().find(|(_, word)| *word != 0)?;
        Some(64 * index + word.trailing_zeros() as usize)
    }
}
