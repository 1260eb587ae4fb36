//! Groups the code into functions, to bound where an indirect jump can lead.
//!
//! Each frame of `.eh_frame` is a region, and so is each gap between frames. Regions that jump
//! into each other, as the hot and cold parts of a function do, are one function.

use crate::discover::{Listing, is_stub};
use crate::hints::Hints;
use iced_x86::{FlowControl, Mnemonic};

pub struct Functions {
    /// For each instruction, a number below [`Self::count`] that names its function.
    pub owner: Vec<u32>,
    /// For each instruction, whether it is the first of its frame.
    pub is_entry: Vec<bool>,
    pub count: usize,
}

pub fn group(hints: &Hints, listing: &Listing) -> Functions {
    let mut bounds = hints.frames.iter().flat_map(|it| [it.start, it.end]).peekable();
    let mut region = 0;
    let mut owner = Vec::new();
    let mut is_entry = Vec::new();
    for instruction in &listing.instructions {
        let mut last = None;
        while let Some(bound) = bounds.next_if(|bound| *bound <= instruction.ip32()) {
            region += 1;
            last = Some(bound);
        }
        owner.push(region);
        is_entry.push(region % 2 == 1 && last == Some(instruction.ip32()));
    }

    let mut parents: Vec<u32> = (0..=region).collect();
    for (from, instruction) in listing.instructions.iter().enumerate() {
        let Some(to) = listing.target(instruction) else { continue };
        let target = &listing.instructions[to];
        let joins = match instruction.flow_control() {
            FlowControl::ConditionalBranch => true,
            FlowControl::UnconditionalBranch => !is_entry[to],
            _ => false,
        };
        if joins && !is_stub(target) && target.mnemonic() != Mnemonic::Endbr64 {
            let (a, b) = (root(&mut parents, owner[from]), root(&mut parents, owner[to]));
            parents[a.max(b) as usize] = a.min(b);
        }
    }
    for region in &mut owner {
        *region = root(&mut parents, *region);
    }
    Functions { owner, is_entry, count: parents.len() }
}

fn root(parents: &mut [u32], mut region: u32) -> u32 {
    while parents[region as usize] != region {
        let grandparent = parents[parents[region as usize] as usize];
        parents[region as usize] = grandparent;
        region = grandparent;
    }
    region
}
