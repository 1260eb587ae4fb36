//! Accepts or rejects translated code. `docs/verifier.md` has each rule, the argument in full, and
//! what the runtime must do for it to hold.
//!
//! # The invariant
//!
//! Between any two instructions of accepted code:
//!
//! 1. `rip` is at a checked instruction, reached from the start of its sequence, or it is about to
//!    fault or leave. Direct branches and table entries lead only to such starts, and every other
//!    jump takes its target from the table.
//! 2. `rsp` is in the window or its guards. It is set only from a confined value, and each small
//!    step is probed before the next.
//! 3. The pointer and target slots hold only confined values.
//! 4. The host's MXCSR modes are in force, or saved in their slot.
//! 5. The segment bases, the other slots, the code and the table do not change: no allowed
//!    instruction writes them.
//!
//! An access is a 32-bit offset from GS, lies near `rsp`, or goes through a register that was just
//! confined. So it lands in the window or its guards, or else on a slot or a table entry. No checked
//! value passes through the window, so other threads cannot break this, nor can a signal.

#![forbid(unsafe_code)]

mod allow;
mod instruction;
mod memo;
mod offsets;
mod operand;
mod outline;
mod prefix;
mod rule;
mod sequence;
mod slot;
mod vex;

pub use outline::add_outline;
pub use rule::{Rejection, Rule};

use bulkhead_abi::image::Image;
use instruction::Role;
use memo::Memo;
use offsets::Offsets;
use sequence::Tracker;

/// An image that keeps every rule. Only [`verify`] makes one.
///
/// ```compile_fail,E0451
/// fn forge(image: bulkhead_abi::image::Image) -> bulkhead_verify::Verified {
///     bulkhead_verify::Verified { image, instructions: 1 }
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Verified<'a> {
    image: Image<'a>,
    instructions: usize,
}

impl<'a> Verified<'a> {
    /// The very bytes that were checked.
    pub fn image(&self) -> Image<'a> {
        self.image
    }

    /// How many instructions were checked, fill included.
    pub fn instructions(&self) -> usize {
        self.instructions
    }
}

/// Checks an image's code and branch table. The verdict is about these bytes alone, so whatever is
/// mapped afterwards must be a file that nobody can have changed.
pub fn verify(image_bytes: &[u8]) -> Result<Verified<'_>, Rejection> {
    let image = Image::parse(image_bytes).ok_or(Rejection { rule: Rule::Header, offset: 0 })?;
    let (starts, instructions) = check_code(&image, image_bytes)?;
    let header = image.header;
    let below_code = |address: u32| address.wrapping_sub(header.code_start);
    check_table(
        image.cases,
        below_code(header.cases_start()),
        header.cases_bytes().start,
        &starts,
    )?;
    check_table(image.table, below_code(header.text_start), header.table_bytes().start, &starts)?;
    Ok(Verified { image, instructions })
}

/// Returns the offsets at which control may arrive, and the number of instructions.
fn check_code(image: &Image, file: &[u8]) -> Result<(Offsets, usize), Rejection> {
    let code = image.code;
    let reject = |rule, at| Rejection { rule, offset: image.header.code_bytes().start + at };
    let mut starts = Offsets::below(code.len());
    let mut targets = Offsets::below(code.len());
    let mut tracker = Tracker::default();
    let mut memo = Memo::new(code.len());
    let mut hints = outline::hints(&file[image.header.origins_bytes().end..]);
    let mut count = 0;
    let mut last_start = 0;
    let mut at = 0;
    loop {
        let checked = memo.check(&code[at..], hints.next());
        let (instruction, _) = checked.map_err(|rule| reject(rule, at))?;
        let next = at + usize::from(instruction.len);
        count += 1;

        match tracker.advance(instruction, at).map_err(|rule| reject(rule, at))? {
            None => {
                starts.insert(at);
                last_start = at;
            }
            Some(sequence) => starts.remove(sequence + 1..last_start + 1),
        }
        if let Role::Jump | Role::Branch = instruction.role {
            let distance = instruction::distance(&code[..next], instruction.len);
            let target = next.checked_add_signed(distance as isize).filter(|to| *to < code.len());
            targets.insert(target.ok_or(reject(Rule::BranchRange, at))?);
        }
        if next < code.len() {
            at = next;
        } else if instruction.role.falls_through() {
            return Err(reject(Rule::End, at));
        } else {
            break;
        }
    }
    match targets.first_outside(&starts) {
        Some(target) => Err(reject(Rule::BranchTarget, target)),
        None => Ok((starts, count)),
    }
}

/// The table is at `place` in the file. Its first address is `first`, counted from the code's start.
fn check_table(
    table: &[[u8; 4]],
    first: u32,
    place: usize,
    starts: &Offsets,
) -> Result<(), Rejection> {
    // An image is whole pages, so no entry is left over.
    for (start, entries) in (0..).step_by(32).zip(table.as_chunks::<32>().0) {
        // Most entries are zero, at random. Listing the others first spares a branch for each.
        let mut present = 0u32;
        for (index, entry) in entries.iter().enumerate() {
            present |= u32::from(*entry != [0; 4]) << index;
        }
        while present != 0 {
            let index = start + present.trailing_zeros();
            present &= present - 1;
            let distance = u32::from_le_bytes(table[index as usize]);
            // The lookup adds in 32 bits, so this wraps as it does.
            if !starts.contains(first.wrapping_add(index).wrapping_add(distance) as usize) {
                let offset = place + 4 * index as usize;
                return Err(Rejection { rule: Rule::TableEntry, offset });
            }
        }
    }
    Ok(())
}
