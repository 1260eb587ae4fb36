//! The bytes after an image's last part may say, for each instruction in turn, where in the memo to
//! keep its verdict. They are only hints, so [`add_outline`] need not be trusted.

use crate::memo::Memo;
use bulkhead_abi::image::Image;
use std::cmp::Reverse;
use std::collections::HashMap;

pub fn hints(outline: &[u8]) -> impl Iterator<Item = u16> {
    outline.as_chunks().0.iter().copied().map(u16::from_le_bytes)
}

/// Makes every later check of the image faster. Nothing may have been appended yet.
pub fn add_outline(image: &mut Vec<u8>) {
    let Some(Image { mut code, .. }) = Image::parse(image) else { return };
    let mut memo = Memo::new(code.len());
    let (mut kinds, mut counts, mut sequence) = (HashMap::new(), Vec::<u32>::new(), Vec::new());
    while let Ok((instruction, key)) = memo.check(code, None) {
        code = &code[instruction.len.into()..];
        let kind = *kinds.entry(key).or_insert(counts.len() as u32);
        counts.resize(kinds.len(), 0);
        counts[kind as usize] += 1;
        sequence.push(kind);
    }
    // The commonest kinds lie together, and the rarest share the first place.
    let mut ranking: Vec<_> = (0..counts.len()).filter(|kind| counts[*kind] > 1).collect();
    ranking.sort_by_key(|kind| Reverse(counts[*kind]));
    let mut places = vec![0; counts.len()];
    for (place, kind) in (1..memo.places()).zip(ranking) {
        places[kind] = place as u16;
    }
    image.extend(sequence.into_iter().flat_map(|kind| places[kind as usize].to_le_bytes()));
}
