//! The record of what is mapped in a window. It makes no system calls and never allocates.

use std::ops::Range;

/// Bounds the kernel mappings that a library can make the host pay for.
pub const MAX_REGIONS: usize = 16384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Never yet writable, so it costs no memory.
    Free,
    /// Counts against the memory limit.
    Charged,
    /// A stack or a loan area. The runtime made it, and a snapshot holds none of it.
    Scratch,
    /// Read-only since the snapshot, and so for good: a rewind need not restore it.
    Frozen,
    /// A file that a whole program mapped. It has no memory limit and no snapshot.
    File,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub range: Range<u32>,
    pub protection: i32,
    pub kind: Kind,
    pub has_file: bool,
}

/// Sorted and disjoint. The kernel joins fresh pages to a neighbour, but need not join two mappings
/// that have both been written, or a file's to any other. Regions do the same, so that their number
/// bounds the kernel's.
pub struct Regions(Vec<Region>);

impl Regions {
    pub fn new() -> Self {
        Self(Vec::with_capacity(MAX_REGIONS))
    }

    pub fn all(&self) -> &[Region] {
        &self.0
    }

    pub fn replace_all(&mut self, regions: &[Region]) {
        self.0.clear();
        self.0.extend_from_slice(regions);
    }

    /// Whether one more `set` is sure to fit. It adds at most two regions.
    pub fn has_room(&self) -> bool {
        self.0.len() + 2 <= MAX_REGIONS
    }

    fn indexes(&self, range: &Range<u32>) -> Range<usize> {
        let first = self.0.partition_point(|region| region.range.end <= range.start);
        first..self.0.partition_point(|region| region.range.start < range.end).max(first)
    }

    /// The mapped parts of `range`.
    pub fn within(&self, range: Range<u32>) -> impl Iterator<Item = Region> {
        self.0[self.indexes(&range)].iter().map(move |region| Region {
            range: region.range.start.max(range.start)..region.range.end.min(range.end),
            ..*region
        })
    }

    pub fn bytes(&self, range: Range<u32>, counts: impl Fn(Kind) -> bool) -> u64 {
        self.within(range)
            .filter(|part| counts(part.kind))
            .map(|part| part.range.len() as u64)
            .sum()
    }

    /// Records `range` as fresh pages with the given protection and kind, or as unmapped.
    pub fn set(&mut self, range: Range<u32>, mapping: Option<(i32, Kind)>) {
        let indexes = self.split_out(&range);
        let place = indexes.start;
        self.0.drain(indexes);
        let Some((protection, kind)) = mapping else { return };
        let joins = |region: &&mut Region| {
            (region.protection, region.kind, region.has_file) == (protection, kind, false)
                && (region.range.end == range.start || region.range.start == range.end)
        };
        match self.0[place.saturating_sub(1)..].iter_mut().take(2).find(joins) {
            Some(Region { range: old, .. }) => {
                *old = old.start.min(range.start)..old.end.max(range.end)
            }
            None => self.0.insert(place, Region { range, protection, kind, has_file: false }),
        }
    }

    /// Records `range` as pages of a file.
    pub fn set_file(&mut self, range: Range<u32>, protection: i32, kind: Kind) {
        self.set(range.clone(), None);
        let place = self.indexes(&range).start;
        self.0.insert(place, Region { range, protection, kind, has_file: true });
    }

    /// Records a change to pages that keep their contents, and so their boundaries.
    pub fn change(&mut self, range: Range<u32>, protection: i32, kind: Kind) {
        let indexes = self.split_out(&range);
        for region in &mut self.0[indexes] {
            (region.protection, region.kind) = (protection, kind);
        }
    }

    /// Cuts the regions that cross the ends of `range`, and returns those inside it.
    fn split_out(&mut self, range: &Range<u32>) -> Range<usize> {
        for at in [range.start, range.end] {
            let index = self.0.partition_point(|region| region.range.end <= at);
            if let Some(region) = self.0.get_mut(index).filter(|region| region.range.start < at) {
                let rest = Region { range: at..region.range.end, ..*region };
                region.range.end = at;
                self.0.insert(index + 1, rest);
            }
        }
        self.indexes(range)
    }

    /// The highest start for `len` unmapped bytes inside `bounds`.
    pub fn highest_gap(&self, bounds: Range<u32>, len: u32) -> Option<u32> {
        let mut end = bounds.end;
        for region in self.0[self.indexes(&bounds)].iter().rev() {
            if end.saturating_sub(region.range.end) >= len {
                break;
            }
            end = region.range.start;
        }
        end.checked_sub(len).filter(|start| *start >= bounds.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_agree_with_a_plain_array() {
        let mut regions = Regions::new();
        let mut model = [None; 64];
        let mut seed = 7_u32;
        let mut random = |bound: u32| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (seed >> 16) % bound
        };
        for _ in 0..5000 {
            let start = random(63);
            let range = start..(start + 1 + random(9)).min(64);
            let mapping =
                [None, Some((1, Kind::Free)), Some((3, Kind::Charged))][random(3) as usize];
            match mapping {
                Some((protection, kind))
                    if random(2) == 0
                        && regions.bytes(range.clone(), |_| true) == range.len() as u64 =>
                {
                    regions.change(range.clone(), protection, kind)
                }
                _ => regions.set(range.clone(), mapping),
            }
            model[range.start as usize..range.end as usize].fill(mapping);

            for at in 0..64 {
                let found =
                    regions.within(at..at + 1).next().map(|part| (part.protection, part.kind));
                assert_eq!(found, model[at as usize]);
            }

            let gap = (4..=57).rev().find(|at| model[*at..at + 3].iter().all(Option::is_none));
            assert_eq!(regions.highest_gap(4..60, 3), gap.map(|at| at as u32));
        }
    }

    #[test]
    fn only_fresh_pages_join_and_only_on_one_side() {
        let mut regions = Regions::new();
        let mut count_after = |range| {
            regions.set(range, Some((3, Kind::Charged)));
            regions.all().len()
        };
        assert_eq!([0..1, 1..2, 4..5, 3..4, 2..3].map(&mut count_after), [1, 1, 2, 2, 2]);
        regions.change(0..5, 1, Kind::Charged);
        assert_eq!(regions.all().len(), 2);
    }
}
