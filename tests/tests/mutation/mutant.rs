//! Translations of small pieces of code, and changes to them.

use bulkhead_abi::image::{FILL, Image};
use bulkhead_seeded::{Rng, instruction_bytes};
use bulkhead_tests::{Run, fixture, harness};
use iced_x86::{Decoder, DecoderOptions};
use std::ops::Range;
use std::process::Command;

const NOP: u8 = 0x90;
const WINDOWED: [u8; 2] = [0x65, 0x67];

pub struct Sample {
    bytes: Vec<u8>,
    /// In the order of the code.
    entries: Vec<Entry>,
    /// The code without its fill.
    len: usize,
}

/// A word of the branch table that is not zero.
struct Entry {
    place_in_file: usize,
    address: u32,
    /// Where in the code it leads.
    offset: u32,
}

pub struct Mutant {
    pub bytes: Vec<u8>,
    /// Where in the code to enter, and what must run for the change to count.
    pub entry: u32,
    pub changed: Range<usize>,
    pub is_of_table: bool,
}

/// Assembles and links Intel syntax, and returns the file. `format` is a flag for the linker.
pub fn link(source: &str, format: &str) -> Vec<u8> {
    let run = Run::native();
    let source = run.write("code.s", format!(".intel_syntax noprefix\n{source}\n"));
    let mut cc = Command::new("cc");
    cc.args(["-nostdlib", "-Wl,--build-id=none"]).args(format.split(' ')).arg(source);
    harness::output(cc.arg("-o").arg(run.path("code"))).unwrap();
    std::fs::read(run.path("code")).unwrap()
}

/// A library that the system's compiler links against.
pub struct Library {
    path: String,
    /// In these files, code has the same offset and address.
    text: Range<u32>,
}

impl Library {
    pub fn find(name: &str) -> Self {
        let path = harness::output(Command::new("cc").arg(format!("-print-file-name={name}")));
        let path = String::from_utf8(path.unwrap()).unwrap().trim().to_owned();
        let image = bulkhead_translate::translate(&std::fs::read(&path).unwrap()).unwrap().image;
        let header = Image::parse(&image).unwrap().header;
        Self { path, text: header.text_start..header.text_start + header.text_len }
    }

    pub fn sample(&self, random: &mut Rng) -> Sample {
        let start = random.u32(self.text.start..self.text.end - 8192);
        Sample::new(&format!(".incbin {:?}, {start}, 1024", self.path))
    }
}

impl Sample {
    pub fn of_every_form() -> Self {
        let sample = Self::new(&format!(".include {:?}", fixture::source("mutation/forms.s")));
        assert!(!Image::parse(&sample.bytes).unwrap().cases.is_empty());
        sample
    }

    fn new(source: &str) -> Self {
        let mut bytes = bulkhead_translate::translate(&link(source, "-shared")).unwrap().image;
        // Each mutant keeps its parent's outline, which vouches for the old instructions.
        bulkhead_verify::add_outline(&mut bytes);
        let image = bulkhead_verify::verify(&bytes).unwrap().image();
        let len = image.code.iter().rposition(|byte| *byte != FILL).unwrap() + 1;
        let Image { header, table, cases, .. } = image;
        let mut entries = Vec::new();
        for (words, place, first) in [
            (table, header.table_bytes(), header.text_start),
            (cases, header.cases_bytes(), header.cases_start()),
        ] {
            for ((word, place_in_file), address) in words.iter().zip(place.step_by(4)).zip(first..)
            {
                if *word != [0; 4] {
                    let offset = address + u32::from_le_bytes(*word) - header.code_start;
                    entries.push(Entry { place_in_file, address, offset });
                }
            }
        }
        entries.sort_by_key(|entry| entry.offset);
        Self { entries, len, bytes }
    }

    pub fn mutate(&self, random: &mut Rng) -> Mutant {
        loop {
            let mutant = match random.u8(..10) {
                0 => self.change_table(random),
                _ => self.change_code(random),
            };
            if mutant.bytes != self.bytes {
                return mutant;
            }
        }
    }

    fn change_code(&self, random: &mut Rng) -> Mutant {
        let mut bytes = self.bytes.clone();
        let image = Image::parse(&self.bytes).unwrap();
        let code = &mut bytes[image.header.code_bytes()];
        let at = random.usize(..self.len.min(code.len() - 64));
        let whole = instruction_at(image.code, at);
        let changed = match random.u8(..8) {
            0..3 => overwrite(code, at, &[image.code[at] ^ 1 << random.u8(..8)]),
            3 => overwrite(code, at, &[random.u8(..)]),
            4 => overwrite(code, whole.start, &vec![NOP; random.usize(1..=whole.len())]),
            kind => {
                let mut other = match kind {
                    5 => image.code[instruction_at(image.code, random.usize(..self.len))].to_vec(),
                    6 => instruction_bytes(random),
                    _ => [&WINDOWED[..], &instruction_bytes(random)].concat(),
                };
                other.truncate(instruction_at(&other, 0).end);
                let end = instruction_at(image.code, whole.start + other.len() - 1).end;
                code[whole.start..end].fill(NOP);
                overwrite(code, whole.start, &other)
            }
        };
        // The entry before the change, or a little further back.
        let before = self.entries.partition_point(|it| it.offset as usize <= changed.start);
        let entry = self.entries[before.saturating_sub(1 + random.usize(..6) / 4)].offset;
        Mutant { bytes, entry, changed, is_of_table: false }
    }

    fn change_table(&self, random: &mut Rng) -> Mutant {
        let mut bytes = self.bytes.clone();
        let header = Image::parse(&self.bytes).unwrap().header;
        let Entry { place_in_file, address, offset } = *random.choice(&self.entries).unwrap();
        let entry = match random.u8(..3) {
            0 => offset ^ 1 << random.u8(..32),
            1 => offset.wrapping_add_signed(random.i32(-20..20)),
            _ => random.u32(..self.len as u32),
        };
        let distance = (header.code_start - address).wrapping_add(entry);
        overwrite(&mut bytes, place_in_file, &distance.to_le_bytes());
        Mutant { bytes, entry, changed: entry as usize..entry as usize + 1, is_of_table: true }
    }
}

fn overwrite(bytes: &mut [u8], at: usize, new: &[u8]) -> Range<usize> {
    bytes[at..at + new.len()].copy_from_slice(new);
    at..at + new.len()
}

/// The instructions, as the translator's decoder finds them.
pub fn instructions(code: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let decoder = Decoder::new(64, code, DecoderOptions::NO_INVALID_CHECK);
    decoder.into_iter().map(|it| it.ip() as usize..it.next_ip() as usize)
}

pub fn instruction_at(code: &[u8], at: usize) -> Range<usize> {
    instructions(code).find(|instruction| instruction.end > at).unwrap()
}
