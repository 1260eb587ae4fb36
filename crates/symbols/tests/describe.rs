//! A description names the right code, and no file can make it harm the image.

use bulkhead_abi::image::{HEADER_OFFSET, Image};
use bulkhead_symbols::{Sources, describe};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

fn zlib() -> (Vec<u8>, Vec<u8>) {
    let stock = std::fs::read("/usr/lib/x86_64-linux-gnu/libz.so.1").unwrap();
    let image = bulkhead_translate::translate(&stock).unwrap().image;
    (stock, image)
}

fn described(image: &[u8], stock: &[u8]) -> Vec<u8> {
    let mut described = image.to_vec();
    describe(&mut described, &Sources { stock, debug: &[], label: "zlib" });
    assert!(described[HEADER_OFFSET..image.len()] == image[HEADER_OFFSET..]);
    described
}

#[test]
fn every_function_is_named_at_its_translation() {
    let (stock, image) = zlib();
    let described = described(&image, &stock);
    let (ours, image) = (Elf::parse(&*described).unwrap(), Image::parse(&image).unwrap());
    let place = |name: &str| ours.symbol_by_name(name).map(|symbol| symbol.address() as u32);
    let stock = Elf::parse(&*stock).unwrap();
    let exports: Vec<_> = stock.dynamic_symbols().filter(|symbol| symbol.size() > 0).collect();
    assert!(exports.len() > 80);
    for export in exports {
        assert_eq!(place(export.name().unwrap()), image.entry(export.address() as u32));
    }
    let unnamed = ours.symbols().filter_map(|symbol| {
        let offset = symbol.name().unwrap().strip_prefix("zlib+0x")?;
        Some((u32::from_str_radix(offset, 16).unwrap(), symbol.address() as u32))
    });
    assert!(unnamed.inspect(|&(at, to)| assert_eq!(image.entry(at), Some(to))).count() > 20);
    bulkhead_verify::verify(&described).unwrap();
}

#[test]
fn fuzzed_tables_cost_only_names() {
    let (stock, image) = zlib();
    let file = Elf::parse(&*stock).unwrap();
    let place = |name| file.section_by_name(name).unwrap().file_range().unwrap();
    let section_headers = (stock.len() as u64 - 1024, 1024);
    let parts = [place(".eh_frame"), place(".dynsym"), section_headers];
    let mut random = bulkhead_seeded::random(0);
    for _ in 0..bulkhead_seeded::rounds(500) {
        let (mut damaged, (start, len)) = (stock.clone(), random.choice(parts).unwrap());
        for _ in 0..random.u8(1..40) {
            let noise = random.u8(..);
            damaged[random.u64(start..start + len) as usize] =
                random.choice([0, 0xff, noise]).unwrap();
        }
        let described = described(&image, &damaged);
        assert!(described.len() < image.len() + 4 * stock.len());
        Elf::parse(&*described).unwrap();
    }
}
