//! Where stock addresses went in the translated code.

use bulkhead_abi::image::Image;
use std::ops::Range;

pub struct Places {
    /// Each stock instruction's address and its translation's offset. Both increase.
    entries: Vec<(u32, u32)>,
    text: Range<u64>,
    code_len: u32,
}

impl Places {
    pub fn of(image: &Image) -> Self {
        let text = image.header.text_start..image.header.text_start + image.header.text_len;
        Self {
            entries: text.clone().filter_map(|at| Some((at, image.entry(at)?))).collect(),
            text: text.start.into()..text.end.into(),
            code_len: image.header.code_len,
        }
    }

    /// The offset of the first instruction at or after `address`.
    pub fn offset(&self, address: u64) -> u32 {
        let index = self.entries.partition_point(|(at, _)| u64::from(*at) < address);
        self.entries.get(index).map_or(self.code_len, |(_, offset)| *offset)
    }

    /// `None` if no instruction of `stock` was translated.
    pub fn span(&self, stock: &Range<u64>) -> Option<Range<u32>> {
        let span = self.offset(stock.start)..self.offset(stock.end);
        (self.text.contains(&stock.start) && !span.is_empty()).then_some(span)
    }
}
