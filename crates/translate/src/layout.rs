//! Gives the code its final addresses: picks the size of each jump, pads, and writes the image.

use crate::Error;
use crate::discover::Listing;
use crate::padding;
use crate::read::Program;
use bulkhead_abi::image::{self, MAX_ADDRESS, Origin};
use bulkhead_abi::layout::PAGE;
use iced_x86::ConditionCode;

pub const TOO_MUCH_CODE: Error = Error::TooLarge("its translated code would reach past 2 GiB");

const SHORT_JUMP: usize = 2;
const SHORT_REACH: usize = 127;

/// Code, less the parts whose size depends on addresses.
#[derive(Default)]
pub struct Draft {
    pub bytes: Vec<u8>,
    /// Each with the offset in `bytes` that it goes before.
    pub gaps: Vec<(u32, Gap)>,
    /// Instructions encoded as if at address zero, each with its displacement's offset within it.
    pub relative: Vec<(Position, u8)>,
    /// Where each stock instruction's translation starts, and then other places to jump to.
    pub labels: Vec<Position>,
    /// The label that each case of a jump table leads to.
    pub cases: Vec<Option<u32>>,
    /// Each with its [`Origin`]'s two addresses.
    pub origins: Vec<(Position, [u32; 2])>,
}

#[derive(Clone, Copy)]
pub enum Gap {
    /// To a label.
    Jump {
        condition: ConditionCode,
        target: u32,
    },
    /// One that is always five bytes long, so that other code can jump over it.
    LongJump {
        target: u32,
    },
    Padding,
    /// Padding before a tight loop, which ends with the jump at this label.
    Loop {
        last: u32,
    },
    /// Padding, if the next branch needs to move.
    Slack,
    /// Empty. What follows runs as one with the next gap's jump.
    Fusion,
    /// Empty. It follows a jump through a register.
    Indirect,
}

/// A place in a [`Draft`], as the number of bytes and gaps before it.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub bytes: u32,
    pub gaps: u32,
}

impl Draft {
    pub fn end(&self) -> Position {
        Position { bytes: self.bytes.len() as u32, gaps: self.gaps.len() as u32 }
    }

    /// A label that is yet to be placed.
    pub fn add_label(&mut self) -> usize {
        self.labels.push(Position::default());
        self.labels.len() - 1
    }

    pub fn place(&mut self, label: usize) {
        self.labels[label] = self.end();
    }

    pub fn add_origin(&mut self, address: u32, return_address: u32) {
        self.origins.push((self.end(), [address, return_address]));
    }

    pub fn add_gap(&mut self, gap: Gap) {
        self.gaps.push((self.bytes.len() as u32, gap));
    }
}

/// For each gap and for the end, the total size of the gaps before it.
struct Shifts(Vec<usize>);

impl Shifts {
    fn new(sizes: &[usize]) -> Self {
        let totals = sizes.iter().scan(0, |total, size| {
            *total += size;
            Some(*total)
        });
        Self([0].into_iter().chain(totals).collect())
    }

    fn offset(&self, position: Position) -> usize {
        position.bytes as usize + self.0[position.gaps as usize]
    }
}

pub fn lay_out(program: &Program, listing: &Listing, draft: &Draft) -> Result<Vec<u8>, Error> {
    let sizes = choose_sizes(draft);
    let shifts = Shifts::new(&sizes);
    let length = shifts.offset(draft.end());
    let code_start = program.end as usize + draft.cases.len().next_multiple_of(PAGE as usize);
    if code_start + length >= (MAX_ADDRESS - PAGE) as usize {
        return Err(TOO_MUCH_CODE);
    }
    let code_start = code_start as u32;

    let mut code = Vec::with_capacity(length);
    let mut copied = 0;
    for (&(at, gap), &size) in draft.gaps.iter().zip(&sizes) {
        code.extend_from_slice(&draft.bytes[copied..at as usize]);
        copied = at as usize;
        let end = code.len() + size;
        let to = |target| shifts.offset(draft.labels[target as usize]).wrapping_sub(end) as i32;
        match gap {
            Gap::Jump { condition, target } => jump(&mut code, condition, size, to(target)),
            Gap::LongJump { target } => jump(&mut code, ConditionCode::None, size, to(target)),
            _ => padding::fill(&mut code, size),
        }
    }
    code.extend_from_slice(&draft.bytes[copied..]);

    for &(position, field) in &draft.relative {
        let start = shifts.offset(position);
        let (words, _) = code[start + usize::from(field)..].as_chunks_mut();
        let address = code_start + start as u32;
        words[0] = u32::from_le_bytes(words[0]).wrapping_sub(address).to_le_bytes();
    }

    let entries = listing.instructions.iter().zip(&draft.labels);
    let entries = entries.map(|(stock, entry)| (stock.ip32(), shifts.offset(*entry) as u32));
    let offset = |label: u32| shifts.offset(draft.labels[label as usize]) as u32;
    let cases: Vec<_> = draft.cases.iter().map(|case| case.map(offset)).collect();
    let mut image =
        image::build_with_cases(program.text.clone(), code_start, &code, entries, &cases);
    let origins = draft.origins.iter().map(|&(position, [address, return_address])| Origin {
        offset: shifts.offset(position) as u32,
        address,
        return_address,
    });
    image::add_origins(&mut image, origins);
    Ok(image)
}

/// Starts with every jump short, and lengthens those that do not reach.
fn choose_sizes(draft: &Draft) -> Vec<usize> {
    let smallest = |(_, gap): &(u32, Gap)| match gap {
        Gap::Jump { .. } => SHORT_JUMP,
        Gap::LongJump { .. } => 5,
        _ => 0,
    };
    let mut sizes: Vec<usize> = draft.gaps.iter().map(smallest).collect();
    // Each round moves the code, which may put other jumps out of reach. A growing margin ends that.
    for margin in [0, 0, 0, 2, 4, 8, 16, 32, 64, usize::MAX] {
        padding::choose(draft, &mut sizes);
        let shifts = Shifts::new(&sizes);
        let mut is_settled = true;
        let mut lengthened = sizes.clone();
        for (index, &(bytes, gap)) in draft.gaps.iter().enumerate() {
            let (Gap::Jump { condition, target }, SHORT_JUMP) = (gap, sizes[index]) else {
                continue;
            };
            let end = shifts.offset(Position { bytes, gaps: index as u32 + 1 });
            let distance = shifts.offset(draft.labels[target as usize]).abs_diff(end);
            is_settled &= distance <= SHORT_REACH;
            if distance.saturating_add(margin) > SHORT_REACH {
                lengthened[index] = if condition == ConditionCode::None { 5 } else { 6 };
            }
        }
        if is_settled {
            return sizes;
        }
        sizes = lengthened;
    }
    padding::choose(draft, &mut sizes);
    sizes
}

fn jump(code: &mut Vec<u8>, condition: ConditionCode, size: usize, distance: i32) {
    // The conditions follow `None` in the order of their encodings.
    match ((condition as u8).checked_sub(1), size) {
        (None, SHORT_JUMP) => code.push(0xeb),
        (None, _) => code.push(0xe9),
        (Some(number), SHORT_JUMP) => code.push(0x70 + number),
        (Some(number), _) => code.extend([0x0f, 0x80 + number]),
    }
    code.extend_from_slice(&distance.to_le_bytes()[..if size == SHORT_JUMP { 1 } else { 4 }]);
}
