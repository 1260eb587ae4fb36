//! A window's memory as it was after loading, and the way back to it.

use super::Window;
use super::memory::{MAPPABLE, Memory, READ_WRITE};
use super::regions::{Kind, Region};
use crate::sys;
use bulkhead_abi::layout::PAGE;
use std::ops::Range;

pub struct Snapshot {
    regions: Vec<Region>,
    heap: Range<u32>,
    /// Runs of pages that are not all zero, by address.
    saved: Vec<(u32, Vec<u8>)>,
    /// Every other page that is not frozen lies in one of these.
    blank: Vec<Range<u32>>,
}

impl Snapshot {
    /// Records the window, in which no thread may be running.
    pub fn take(window: &Window, memory: &mut Memory) -> sys::Result<Self> {
        let mut regions = memory.regions.all().to_vec();
        let mut saved: Vec<(u32, Vec<u8>)> = Vec::new();
        let mut page = [0; PAGE as usize];
        for region in &mut regions {
            if region.protection == libc::PROT_READ {
                if std::mem::replace(&mut region.kind, Kind::Frozen) == Kind::Charged {
                    memory.limit = memory.limit.saturating_sub(region.range.len() as u64);
                }
            } else if region.kind == Kind::Charged && region.protection != libc::PROT_NONE {
                for at in region.range.clone().step_by(PAGE as usize) {
                    // A page past the end of its file cannot be read, and comes back as zeros.
                    if window.read_bytes(at.into(), &mut page).is_err()
                        || page == [0; PAGE as usize]
                    {
                        continue;
                    }
                    match saved.last_mut() {
                        Some((start, run)) if *start + run.len() as u32 == at => run.extend(page),
                        _ => saved.push((at, page.to_vec())),
                    }
                }
            }
        }
        let frozen = regions.iter().filter(|region| region.kind == Kind::Frozen);
        let runs = saved.iter().map(|(start, run)| *start..start + run.len() as u32);
        let mut blank = gaps(frozen.map(|region| region.range.clone()).chain(runs).collect());
        blank.retain(|gap| memory.regions.within(gap.clone()).any(|part| part.protection != 0));
        let snapshot = Self { regions, heap: memory.heap.clone(), saved, blank };

        // Mapping it all anew cuts writable pages loose from their files, so that discarding one
        // gives zeros.
        memory.changed = Some(MAPPABLE);
        snapshot.restore(window, memory)?;
        Ok(snapshot)
    }

    /// Wipes the window and puts the snapshot back. No thread may be running in it.
    pub fn restore(&self, window: &Window, memory: &mut Memory) -> sys::Result<()> {
        if let Some(changed) = memory.changed.clone() {
            memory.regions.replace_all(&self.regions);
            remap(window, memory, changed)?;
            memory.changed = None;
        }
        memory.heap = self.heap.clone();
        self.blank.iter().try_for_each(|range| window.discard(range))?;
        self.saved.iter().try_for_each(|(start, run)| Ok(window.write_bytes((*start).into(), run)?))
    }
}

/// Makes `range` fresh memory of the recorded layout, but for its frozen parts.
fn remap(window: &Window, memory: &Memory, range: Range<u32>) -> sys::Result<()> {
    let fresh = |range: Range<u32>, protection: i32| match range.len() as u64 {
        0 => Ok(()),
        len => window.reservation.map(range.start.into(), len, protection & READ_WRITE, None),
    };
    let mut next = range.start;
    for part in memory.regions.within(range.clone()).filter(|part| part.protection != 0) {
        fresh(next..part.range.start, libc::PROT_NONE)?;
        next = part.range.end;
        if part.kind != Kind::Frozen {
            fresh(part.range, part.protection)?;
        }
    }
    fresh(next..range.end, libc::PROT_NONE)
}

fn gaps(mut taken: Vec<Range<u32>>) -> Vec<Range<u32>> {
    taken.sort_by_key(|range| range.start);
    let starts = [MAPPABLE.start].into_iter().chain(taken.iter().map(|range| range.end));
    let ends = taken.iter().map(|range| range.start).chain([MAPPABLE.end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restore_undoes_writes_and_mappings() {
        crate::signal::engage();
        let window = Window::reserve().unwrap();
        let mut memory = Memory::new(Some(1 << 20), 0);
        let [data, constant, later] = [0x20_0000, 0x30_0000, 0x40_0000];
        memory.map(&window, data..data + 2 * PAGE, READ_WRITE, None).unwrap();
        memory.map(&window, constant..constant + PAGE, libc::PROT_READ, None).unwrap();
        let stack = memory.map_scratch(&window, 4 * PAGE).unwrap().start;
        window.write(data.into(), 7_u32).unwrap();
        let snapshot = Snapshot::take(&window, &mut memory).unwrap();

        for change_layout in [false, true] {
            for at in [data, data + PAGE, stack] {
                window.write(at.into(), 9_u32).unwrap();
            }
            if change_layout {
                memory.map(&window, later..later + PAGE, READ_WRITE, None).unwrap();
                memory.unmap(&window, data..data + PAGE).unwrap();
            }
            snapshot.restore(&window, &mut memory).unwrap();
            let found =
                [data, data + PAGE, stack, later].map(|at| window.read::<u32>(at.into()).ok());
            assert_eq!(found, [Some(7), Some(0), Some(0), None]);
        }
        let thawed = memory.protect(&window, constant..constant + PAGE, READ_WRITE);
        assert_eq!(thawed, Err(sys::Errno(libc::EPERM)));
        let over_limit = memory.map(&window, later..later + (1 << 20), READ_WRITE, None);
        assert_eq!(over_limit, Err(sys::Errno(libc::ENOMEM)));
    }
}
