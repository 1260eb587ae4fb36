//! The calls that led to a fault, found through the stock unwind tables. It serves reports only,
//! so the tables and the stack are read as the library left them.

use crate::sandbox::Sandbox;
use crate::window::Window;
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameOffset, LittleEndian, RegisterRule};
use gimli::{UnwindContext, UnwindSection, X86_64};

const MAX_FRAMES: usize = 32;
/// The most of a table that is copied for one frame.
const MAX_TABLE_BYTES: u32 = 4 << 20;
/// Version 1, with the pointer and count encodings that every linker uses.
const INDEX_FORMAT: u32 = 0x3b03_1b01;

#[derive(Clone, Copy, Debug, Default)]
pub struct Frame {
    /// An address inside the frame's current instruction, or zero if it jumped to no code.
    pub pc: u32,
    pub stack_pointer: u32,
    pub frame_pointer: u32,
    /// In a copy of a function, which has pushed nothing.
    pub return_address: Option<u32>,
}

impl Frame {
    /// This frame and its callers.
    pub fn unwind(self, sandbox: &Sandbox) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |frame| frame.caller(sandbox)).take(MAX_FRAMES)
    }

    fn caller(&self, sandbox: &Sandbox) -> Option<Self> {
        if let Some(address) = self.return_address {
            return Some(Self { pc: address.checked_sub(1)?, return_address: None, ..*self });
        }
        let window = &sandbox.window;
        let (top, saved_frame_pointer) = match sandbox.code.module_at(self.pc) {
            Some(module) => self.measure(window, module.bias)?,
            None => (self.stack_pointer.wrapping_add(8), None),
        };
        let word = |at: u32| window.read::<u32>(at.into()).ok();
        Some(Self {
            pc: word(top.wrapping_sub(8))?.checked_sub(1)?,
            stack_pointer: top,
            frame_pointer: saved_frame_pointer.map_or(Some(self.frame_pointer), word)?,
            return_address: None,
        })
    }

    /// The caller's stack pointer, and where its frame pointer was saved.
    fn measure(&self, window: &Window, bias: u32) -> Option<(u32, Option<u32>)> {
        let entry = find_entry(window, bias, self.pc)?;
        // An entry refers back to a common one, so the copy runs from that to its own end.
        let [len, back]: [u32; 2] = window.read(entry.into()).ok()?;
        let start = entry.wrapping_add(4).checked_sub(back)?;
        let size = back.checked_add(len).filter(|size| *size <= MAX_TABLE_BYTES)?;
        let mut bytes = vec![0; size as usize];
        window.read_bytes(start.into(), &mut bytes).ok()?;

        let table = EhFrame::new(&bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(start.into());
        let offset = EhFrameOffset(entry.checked_sub(start)? as usize);
        let description = table.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row = description
            .unwind_info_for_address(&table, &bases, &mut context, self.pc.into())
            .ok()?;
        let top = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                self.stack_pointer.wrapping_add(offset as u32)
            }
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                self.frame_pointer.wrapping_add(offset as u32)
            }
            _ => return None,
        };
        match row.register(X86_64::RBP) {
            Some(RegisterRule::Offset(offset)) => {
                Some((top, Some(top.wrapping_add(offset as u32))))
            }
            _ => Some((top, None)),
        }
    }
}

/// The unwind entry for `pc`, from the sorted index of the library whose header is at `bias`.
fn find_entry(window: &Window, bias: u32, pc: u32) -> Option<u32> {
    let at = |offset: u32| u64::from(bias.wrapping_add(offset));
    let (headers, count) =
        (window.read::<u32>(at(32)).ok()?, window.read::<u32>(at(56)).ok()? & 0xff);
    let segment = |index: u32| window.read::<[u32; 5]>(at(headers.wrapping_add(56 * index))).ok();
    let [.., address] =
        (0..count).map_while(segment).find(|[kind, ..]| *kind == libc::PT_GNU_EH_FRAME)?;
    let [INDEX_FORMAT, _, entries] = window.read::<[u32; 3]>(at(address)).ok()? else {
        return None;
    };

    let (mut range, mut best) = (0..entries, None);
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        let row: [u32; 2] = window.read(at(address) + 12 + 8 * u64::from(middle)).ok()?;
        match row.map(|offset| at(address.wrapping_add(offset)) as u32) {
            [start, entry] if start <= pc => (best, range.start) = (Some(entry), middle + 1),
            _ => range.end = middle,
        }
    }
    best
}
