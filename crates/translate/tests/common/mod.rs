#![allow(dead_code, reason = "each test program uses a part")]

use bulkhead_abi::image::Image;
use bulkhead_translate::{Options, Translation, translate_with};
use iced_x86::{Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter};

/// Where [`bare_elf`] puts its code, in the file and in memory.
pub const TEXT: usize = 0x1000;

/// A shared object of one executable segment and no sections.
pub fn bare_elf(code: &[u8]) -> Vec<u8> {
    let mut file = b"\x7fELF\x02\x01\x01".to_vec();
    file.resize(TEXT, 0);
    let (start, size) = (TEXT as u64, code.len() as u64);
    // Type, machine and version; entry; program headers' offset, size and count.
    let header = [(16, 3 | 62 << 16 | 1 << 32), (24, start), (32, 64), (54, 56 | 1 << 16)];
    // Type and flags; offset; address; sizes in the file and in memory.
    let segment = [(64, 1 | 5 << 32), (72, start), (80, start), (96, size), (104, size)];
    for (offset, value) in header.into_iter().chain(segment) {
        set(&mut file, offset, value);
    }
    file.extend(code);
    file
}

pub fn set(file: &mut [u8], offset: usize, value: u64) {
    file[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
}

pub fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

pub fn text_of(instruction: &Instruction) -> String {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    let mut text = String::new();
    formatter.format(instruction, &mut text);
    text
}

/// Each table entry, as a stock address and an offset in the code.
pub fn entries(image: &Image) -> Vec<(u32, u32)> {
    let addresses = image.header.text_start..image.header.text_start + image.header.text_len;
    addresses.filter_map(|address| Some((address, image.entry(address)?))).collect()
}

/// Checks what must hold of every translation.
pub fn check(name: &str, translation: &Translation) {
    let image = Image::parse(&translation.image).unwrap();
    let entries = entries(&image);
    assert!(entries.is_sorted_by_key(|(_, offset)| *offset), "{name}: entries are out of order");
    if let Err(rejection) = bulkhead_verify::verify(&translation.image) {
        let offset = rejection.offset.saturating_sub(image.header.code_bytes().start);
        let stock = entries.iter().rfind(|(_, start)| *start as usize <= offset);
        let rejected = decode(&image.code[offset..], 0).next().unwrap();
        let bytes = &image.code[offset..offset + rejected.len()];
        panic!("{name}: {rejection}: `{}` {bytes:02x?} from {stock:x?}", text_of(&rejected));
    }
}

pub fn translated(name: &str, elf: &[u8]) -> Translation {
    translated_with(name, elf, Options::default())
}

pub fn translated_with(name: &str, elf: &[u8], options: Options) -> Translation {
    let translation =
        translate_with(elf, options).unwrap_or_else(|error| panic!("{name}: {error}"));
    check(name, &translation);
    translation
}

/// A library that the system's C compiler links against.
pub fn system_library(name: &str) -> Vec<u8> {
    let output = std::process::Command::new("cc").arg(format!("-print-file-name={name}")).output();
    let path = String::from_utf8(output.expect("these tests need cc").stdout).unwrap();
    std::fs::read(path.trim()).unwrap_or_else(|error| panic!("these tests need {name}: {error}"))
}
