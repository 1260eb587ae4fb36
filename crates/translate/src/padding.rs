//! Decides how long each stretch of padding is, and fills it.

use crate::layout::{Draft, Gap};
use std::ops::Range;

const ALIGNMENT: usize = 16;
/// Skylake does not cache the decoding of a line this long if a branch crosses or touches its end.
const LINE: usize = 32;
const REGISTER_JUMP: usize = 3;
const LONGEST_INSTRUCTION: usize = 15;

/// `sizes` has one for each gap. Those of the jumps are taken as they are.
pub fn choose(draft: &Draft, sizes: &mut [usize]) {
    let mut shift = 0;
    for (index, &(at, gap)) in draft.gaps.iter().enumerate() {
        let aligning = (at as usize + shift).wrapping_neg() % ALIGNMENT;
        let after = index + 1;
        let up_to = |end: usize| draft.gaps[after..].iter().zip(&sizes[after..]).take(end - after);
        sizes[index] = match gap {
            Gap::Padding => aligning,
            Gap::Slack => {
                let next = branches(up_to(index + 3), shift).next().filter(is_slow);
                next.map_or(0, |branch| branch.start.wrapping_neg() % LINE)
            }
            Gap::Loop { last } => {
                let end = draft.labels[last as usize].gaps as usize + 2;
                let cost =
                    |size: &usize| branches(up_to(end), shift + size).filter(is_slow).count();
                let others = 0..if cost(&aligning) == 0 { 0 } else { ALIGNMENT };
                [aligning].into_iter().chain(others).min_by_key(cost).unwrap_or(0)
            }
            _ => sizes[index],
        };
        shift += sizes[index];
    }
}

/// Where the branches among `gaps` lie with no slack, up to the next alignment.
fn branches<'a>(
    gaps: impl Iterator<Item = (&'a (u32, Gap), &'a usize)>,
    mut shift: usize,
) -> impl Iterator<Item = Range<usize>> {
    let mut fusion = None;
    let gaps = gaps.take_while(|((_, gap), _)| !matches!(gap, Gap::Padding | Gap::Loop { .. }));
    gaps.filter_map(move |(&(at, gap), size)| {
        let offset = at as usize + shift;
        match gap {
            Gap::Fusion => fusion = Some(offset),
            Gap::Indirect => return Some(offset - REGISTER_JUMP..offset),
            Gap::Jump { .. } | Gap::LongJump { .. } => {
                shift += size;
                return Some(fusion.take().unwrap_or(offset)..offset + size);
            }
            _ => {}
        }
        None
    })
}

fn is_slow(branch: &Range<usize>) -> bool {
    branch.start / LINE != branch.end / LINE
}

pub fn fill(code: &mut Vec<u8>, mut size: usize) {
    const NOPS: [&[u8]; 8] = [
        b"\x90",
        b"\x66\x90",
        b"\x0f\x1f\x00",
        b"\x0f\x1f\x40\x00",
        b"\x0f\x1f\x44\x00\x00",
        b"\x66\x0f\x1f\x44\x00\x00",
        b"\x0f\x1f\x80\x00\x00\x00\x00",
        b"\x0f\x1f\x84\x00\x00\x00\x00\x00",
    ];
    while size > 0 {
        let len = size.min(LONGEST_INSTRUCTION);
        let nop = NOPS[len.min(NOPS.len()) - 1];
        code.extend(std::iter::repeat_n(&0x66, len - nop.len()).chain(nop));
        size -= len;
    }
}
