//! Where an image's copied instructions came from. Only a fault or a signal asks.

use super::translation::Translation;
use crate::sys;
use bulkhead_abi::image::Origin;

#[derive(Clone, Copy)]
pub struct Origins(&'static [Origin]);

impl Origins {
    pub const NONE: Self = Self(&[]);

    /// They stay mapped for good, outside the window.
    pub fn map(translation: &Translation) -> sys::Result<Self> {
        let part = translation.header().origins_bytes();
        if part.is_empty() {
            return Ok(Self::NONE);
        }
        let source = Some((translation.descriptor(), part.start as u64));
        // SAFETY: the kernel picks the place. The file has this part and cannot change, and any
        // bytes make an origin.
        Ok(Self(unsafe {
            let start = sys::map(0, part.len() as u64, libc::PROT_READ, 0, source)?;
            std::slice::from_raw_parts(start as *const Origin, part.len() / size_of::<Origin>())
        }))
    }

    /// `offset` counts from the start of the image's code.
    pub fn find(self, offset: u32) -> Option<&'static Origin> {
        let passed = self.0.partition_point(|origin| origin.offset <= offset);
        self.0.get(passed.checked_sub(1)?).filter(|origin| origin.address != 0)
    }
}
