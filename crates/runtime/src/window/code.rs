//! The code region and its branch table, which lie outside the window.

use super::origins::Origins;
use super::reservation::Reservation;
use super::translation::Translation;
use super::{copy, debugger};
use crate::error::Error;
use crate::sys::{self, Errno, lock};
use bulkhead_abi::contract::MAX_PARAMS;
use bulkhead_abi::image::{self, Header, Origin};
use bulkhead_abi::layout::{GUARD, PAGE, RETURN_DOOR, WINDOW_SIZE};
use bulkhead_abi::slot;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Mutex;

/// Each takes a few of the process's mappings for good.
const MAX_MODULES: usize = 2560;

/// The function pointer that the library gets for the callback in parameter `index`.
pub fn callback_door(index: usize) -> u32 {
    RETURN_DOOR + 1 + index as u32
}

pub struct CodeSpace {
    code: Reservation,
    table: Reservation,
    pub attached: Mutex<Vec<Module>>,
}

/// A translation in its place.
#[derive(Clone, Copy)]
pub struct Module {
    pub name: &'static str,
    /// What the loader added to the file's addresses.
    pub bias: u32,
    header: Header,
    origins: Origins,
}

impl Module {
    /// From the stock code to the end of the translation. Extents never overlap: an absent table
    /// entry leads to the stock address in the code region, and nothing may be mapped there.
    fn extent(&self) -> Range<u32> {
        self.bias + self.header.text_start..self.bias + self.header.end()
    }

    pub fn text(&self) -> Range<u32> {
        self.extent().start..self.extent().start + self.header.text_len
    }
}

impl CodeSpace {
    pub fn new() -> Result<Self, Error> {
        let (code, table) = reserve().map_err(|cause| Error::AddressSpace(cause.into()))?;
        let space = Self { code, table, attached: Mutex::default() };
        let doors = Translation::from_bytes(&doors(), "gate")?;
        space.attach("gate", &doors, 0).map_err(|cause| Error::file("the gate's code", cause))?;
        Ok(space)
    }

    pub fn code_base(&self) -> u64 {
        self.code.base()
    }

    pub fn table_base(&self) -> u64 {
        self.table.base()
    }

    /// The start of the lowest extent that overlaps `range`.
    pub fn first_conflict(&self, range: Range<u64>) -> Option<u32> {
        let attached = lock(&self.attached);
        let extents = attached.iter().map(Module::extent);
        let overlaps = |extent: &Range<u32>| {
            range.start < extent.end.into() && range.end > extent.start.into()
        };
        extents.filter(overlaps).map(|extent| extent.start).min()
    }

    /// Makes a translation callable, for a library that was loaded at `bias`. It stays for good.
    pub fn attach(
        &self,
        name: &'static str,
        translation: &Translation,
        bias: u32,
    ) -> sys::Result<()> {
        let header = translation.header();
        if !bias.is_multiple_of(PAGE) || bias.checked_add(header.end()).is_none() {
            return Err(Errno(libc::ENOMEM));
        }
        let mut module = Module { name, bias, header, origins: Origins::NONE };
        let extent = module.extent();
        let mut attached = lock(&self.attached);
        let overlaps = |other: Range<u32>| other.start < extent.end && extent.start < other.end;
        if attached.len() >= MAX_MODULES || attached.iter().map(Module::extent).any(overlaps) {
            return Err(Errno(libc::ENOMEM));
        }
        module.origins = Origins::map(translation)?;
        // Recorded first, so that the place is never used again even if only half of it is mapped.
        attached.push(module);
        let map = |region: &Reservation, at: u64, part: Range<usize>, protection: i32| {
            region.map(
                at,
                part.len() as u64,
                protection,
                Some((translation.descriptor(), part.start as u64)),
            )
        };
        let code_start = u64::from(bias + header.code_start);
        map(&self.code, code_start, header.code_bytes(), libc::PROT_READ | libc::PROT_EXEC)?;
        if header.cases_len > 0 {
            let cases_start = u64::from(bias + header.cases_start());
            map(&self.table, 4 * cases_start, header.cases_bytes(), libc::PROT_READ)?;
        }
        map(&self.table, 4 * u64::from(extent.start), header.table_bytes(), libc::PROT_READ)?;
        debugger::announce(translation, self.code_base() + code_start, self.table_base());
        Ok(())
    }

    /// The offset in the code region for the library's address, as translated code finds it.
    #[inline(always)]
    fn entry(&self, address: u32) -> Option<u32> {
        let distance = copy::load::<4>(self.table_base() + 4 * u64::from(address))?;
        (distance != 0).then(|| address.wrapping_add(distance as u32))
    }

    /// Where control may enter for the library's `address`.
    #[inline(always)]
    pub fn target(&self, address: u32) -> Option<Target> {
        NonZeroU64::new(self.code_base() + u64::from(self.entry(address)?)).map(Target)
    }

    /// A way in that faults at once, because an image's code lies above its stock addresses.
    pub fn dead_end(&self) -> Option<Target> {
        NonZeroU64::new(self.code_base()).map(Target)
    }

    pub fn module_at(&self, address: u32) -> Option<Module> {
        lock(&self.attached).iter().find(|module| module.extent().contains(&address)).copied()
    }

    /// If `offset` in the code region is in a copy of a function: its origin, as it was loaded.
    pub fn copied_from(&self, offset: u32) -> Option<Origin> {
        let Module { bias, header, origins, .. } = self.module_at(offset)?;
        let code_start = bias + header.code_start;
        let origin = origins.find(offset.checked_sub(code_start)?)?;
        Some(Origin {
            offset: origin.offset.wrapping_add(code_start),
            address: origin.address.wrapping_add(bias),
            return_address: origin.return_address.wrapping_add(bias),
        })
    }

    /// The library's address for the instruction at `offset` in the code region. It is for
    /// reports only, and relies on the translator keeping the stock code's order.
    pub fn stock_address(&self, offset: u32) -> Option<u32> {
        let module = self
            .module_at(offset)
            .filter(|module| offset >= module.bias + module.header.code_start)?;
        let (mut range, mut best) = (module.text(), None);
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            match (middle..range.end).find_map(|address| Some((address, self.entry(address)?))) {
                Some((address, entry)) if entry <= offset => {
                    (best, range.start) = (Some(address), address + 1)
                }
                _ => range.end = middle,
            }
        }
        best
    }
}

/// Reserves the code region, and the table at four times its address, as lookups assume.
fn reserve() -> sys::Result<(Reservation, Reservation)> {
    const ATTEMPTS: usize = 64;
    // Each is held to the end, so that the kernel picks another place.
    let mut unsuitable = Vec::new();
    while unsuitable.len() < ATTEMPTS {
        let table = Reservation::new(4 * WINDOW_SIZE, GUARD)?;
        match Reservation::at(table.base() / 4, WINDOW_SIZE, GUARD) {
            Err(Errno(libc::EEXIST)) => unsuitable.push(table),
            code => return Ok((code?, table)),
        }
    }
    Err(Errno(libc::ENOMEM))
}

/// An address that the verifier accepted as a way into the code.
#[derive(Clone, Copy)]
pub struct Target(NonZeroU64);

impl Target {
    pub fn address(self) -> u64 {
        self.0.get()
    }
}

/// An image with no library behind it, whose entries leave the window.
fn doors() -> Vec<u8> {
    const JUMP_THROUGH_SLOT: [u8; 4] = [0x64, 0xff, 0x24, 0x25];
    const MOVE_TO_R11D: [u8; 2] = [0x41, 0xbb];
    let mut code = [JUMP_THROUGH_SLOT, slot::RETURN.to_le_bytes()].concat();
    let mut entries = vec![(RETURN_DOOR, 0)];
    for index in 0..MAX_PARAMS {
        entries.push((callback_door(index), code.len() as u32));
        code.extend(MOVE_TO_R11D);
        code.extend(
            [(index as u32).to_le_bytes(), JUMP_THROUGH_SLOT, slot::CALLBACK.to_le_bytes()]
                .as_flattened(),
        );
    }
    image::build(RETURN_DOOR..RETURN_DOOR + PAGE, RETURN_DOOR + PAGE, &code, entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: Range<u32> = 0x1000..0x3000;
    const CASES: u32 = 0x4000;
    const CODE: Range<u32> = 0x5000..0x6000;

    /// It has a gap between its stock addresses and its cases.
    fn with_cases() -> Translation {
        let entries = [(TEXT.start, 1), (TEXT.end - 1, 2)];
        let bytes = image::build_with_cases(TEXT, CODE.start, &[], entries, &[None, Some(3)]);
        Translation::from_bytes(&bytes, "cases").unwrap()
    }

    #[test]
    fn every_lookup_ends_at_an_entry_or_faults() {
        let space = CodeSpace::new().unwrap();
        assert_eq!((space.table_base(), space.code_base() as u32), (4 * space.code_base(), 0));
        let (mut code, mut table) = (space.code.accessible(), space.table.accessible());
        let highest = u32::MAX - PAGE + 1 - CODE.end;
        for bias in [0x10_0000, 1 << 31, highest] {
            space.attach("cases", &with_cases(), bias).unwrap();
            let place = |range: Range<u32>, scale: u64| {
                scale * u64::from(bias + range.start)..scale * u64::from(bias + range.end)
            };
            code.push((place(CODE, 1), "r-x".into()));
            table.extend([TEXT, CASES..CODE.start].map(|part| (place(part, 4), "r--".into())));

            // The second form of lookup, which adds in 64 bits.
            let landing = |address: u32| {
                let index = space.code_base() + u64::from(bias + address);
                let landing = index + copy::load::<4>(4 * index).unwrap();
                let target = space.target(bias + address).map(Target::address);
                assert_eq!(target.unwrap_or(index), landing);
                target.map(|target| {
                    (address, target - space.code_base() - u64::from(bias + CODE.start))
                })
            };
            let found: Vec<_> = TEXT.chain(CASES..CODE.start).filter_map(landing).collect();
            assert_eq!(found, [(TEXT.start, 1), (TEXT.end - 1, 2), (CASES + 1, 3)]);
        }
        assert_eq!((space.code.accessible(), space.table.accessible()), (code, table));
    }

    #[test]
    fn no_module_overlaps_another_or_passes_the_end() {
        let (space, image) = (CodeSpace::new().unwrap(), with_cases());
        let attaches = |bias: u32| space.attach("cases", &image, bias).is_ok();
        let (first, len) = (0x10_0000, CODE.end - TEXT.start);
        assert!(attaches(first));
        // Code at another's stock addresses or cases could be entered anywhere, by a zero entry.
        assert!(!(first - len + PAGE..first + len).step_by(PAGE as usize).any(attaches));
        assert!(attaches(first - len) && attaches(first + len));
        assert!(
            ![2 * first + 1, CODE.end.wrapping_neg(), PAGE.wrapping_neg()]
                .into_iter()
                .any(attaches)
        );
    }

    #[test]
    fn a_loader_cannot_attach_without_end() {
        let space = CodeSpace::new().unwrap();
        let image = Translation::from_bytes(&doors(), "doors").unwrap();
        let attaches = |place: &u32| space.attach("doors", &image, place * 4 * PAGE).is_ok();
        assert_eq!((1..4000).filter(attaches).count(), MAX_MODULES - 1);
    }
}
