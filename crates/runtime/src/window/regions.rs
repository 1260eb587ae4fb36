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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub range: Range<u32>,
    pub protection: i32,
    pub kind: Kind,
}

/// Sorted and disjoint. Neighbours that are alike are merged.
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

    /// Records `range` as mapped with the given protection and kind, or as unmapped.
    pub fn set(&mut self, range: Range<u32>, mapping: Option<(i32, Kind)>) {
        let indexes = self.indexes(&range);
        let overlapped = &self.0[indexes.clone()];
        let before =
            overlapped.first().map(|old| Region { range: old.range.start..range.start, ..*old });
        let after = overlapped.last().map(|old| Region { range: range.end..old.range.end, ..*old });
        let new = mapping.map(|(protection, kind)| Region { range, protection, kind });
        self.0.drain(indexes.clone());
        for part in [after, new, before].into_iter().flatten().filter(|part| !part.range.is_empty())
        {
            self.0.insert(indexes.start, part);
        }
        self.0.dedup_by(|next, region| {
            let alike = region.range.end == next.range.start
                && (region.protection, region.kind) == (next.protection, next.kind);
            if alike {
                region.range.end = next.range.end;
            }
            alike
        });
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
            regions.set(range.clone(), mapping);
            model[range.start as usize..range.end as usize].fill(mapping);

            for at in 0..64 {
                let found =
                    regions.within(at..at + 1).next().map(|part| (part.protection, part.kind));
                assert_eq!(found, model[at as usize]);
            }
            let runs = model.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count();
            assert_eq!(regions.all().len(), runs);
            let gap = (4..=57).rev().find(|at| model[*at..at + 3].iter().all(Option::is_none));
            assert_eq!(regions.highest_gap(4..60, 3), gap.map(|at| at as u32));
        }
    }
}
