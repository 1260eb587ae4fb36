//! Generated instruction sequences leave the same registers, flags and memory natively and under
//! `bulkhead exec`. Code, data and stack have the same addresses in both runs.

mod address;
mod catalogue;
mod flow;
mod generator;
mod implicit;
mod stack;

use bulkhead_tests::{Outcome, Run, bulkhead, fixture, harness, report};
use catalogue::Catalogue;
use generator::{Program, Sequence};
use std::fs;
use std::path::Path;
use std::process::Command;

const SEQUENCES: usize = 2500;
const TEXT: u64 = 0x10_0000;
const FIXED_BASE: u64 = 0x40_0000;

/// The state that `frame.s` writes after each sequence.
const PARTS: [(&str, usize); 9] = [
    ("red zone", 128),
    ("stack", 256),
    ("data", 1024),
    ("thread block", 64),
    ("registers", 128),
    ("flags", 64),
    ("fxsave area", 512),
    ("vectors", 2048),
    ("masks", 64),
];

#[test]
fn programs_at_fixed_addresses_agree() {
    compare_programs(true);
}

#[test]
fn position_independent_programs_agree() {
    compare_programs(false);
}

fn compare_programs(is_fixed: bool) {
    let catalogue = Catalogue::new(bulkhead_seeded::random(0));
    let programs = bulkhead_seeded::rounds(4);
    for number in 0..programs {
        let random = bulkhead_seeded::random(1 + 2 * number + usize::from(is_fixed));
        compare(&generator::program(&catalogue, random, is_fixed, SEQUENCES), is_fixed);
    }
    let (sequences, opcodes) = (programs * SEQUENCES, catalogue.len());
    report(&format!("differential: {sequences} sequences agree, drawn from {opcodes} opcodes"));
}

/// Keeps the program's files if the test fails.
struct Evidence<'a>(&'a Run, bool);

impl Drop for Evidence<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let kind = if self.1 { "fixed" } else { "pie" };
            let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("differential-{kind}"));
            let _ = fs::create_dir_all(&kept);
            for name in ["program.s", "native", "sealed"] {
                let _ = fs::copy(self.0.path(name), kept.join(name));
            }
            println!("The programs are in {}", kept.display());
        }
    }
}

fn compare(program: &Program, is_fixed: bool) {
    let run = Run::native();
    let _evidence = Evidence(&run, is_fixed);
    let run_tool = |name, arguments: &[String]| {
        harness::output(Command::new(name).args(arguments).current_dir(run.path(""))).unwrap();
    };
    let link = |name: &str, base: u64| {
        let sections = [(".text", 1), (".rodata", 16), (".data", 20), (".bss", 24)];
        let place = |(name, n)| format!("-Wl,--section-start={name}={:#x}", base + n * TEXT);
        let kind = if base == 0 { "-pie" } else { "-static" };
        let common = ["-nostdlib", "-Wl,--build-id=none", kind, "program.o", "-o", name];
        run_tool("cc", &[&common.map(String::from)[..], &sections.map(place)].concat());
        run.path(name)
    };
    run.write("program.s", &program.source);
    let include = format!("-I{}", fixture::source("differential").display());
    run_tool("as", &[&include, "program.s", "-o", "program.o"].map(String::from));

    let mut command = run.command(bulkhead());
    command.arg("exec").arg(link("sealed", if is_fixed { FIXED_BASE } else { 0 }));
    let sealed = run.finish(command.env("BULKHEAD_CACHE", run.path("cache")));
    let start = sealed.stdout.first_chunk().unwrap_or_else(|| panic!("{sealed}"));
    let native = run.output(link("native", u64::from_le_bytes(*start) - TEXT), &[]);

    let failure = |(number, sequence): (usize, &Sequence)| {
        let expected = state(&native, "native", number, sequence);
        let found = state(&sealed, "translated", number, sequence);
        (expected != found).then(|| sequence.source.clone() + &differences(&expected, &found))
    };
    let failures: Vec<_> = program.sequences.iter().enumerate().filter_map(failure).collect();
    if let Some(shortest) = failures.iter().min_by_key(|report| report.len()) {
        panic!("{} sequences differ. The shortest is\n{shortest}", failures.len());
    }
    assert_eq!((native.code(), sealed.code()), (Some(0), Some(0)), "{}", sealed.stderr);
}

/// What a sequence left, without what the architecture does not define.
fn state(outcome: &Outcome, how: &str, number: usize, sequence: &Sequence) -> Vec<Vec<u8>> {
    let size: usize = PARTS.iter().map(|(_, size)| size).sum();
    let Some(mut bytes) = outcome.stdout.get(8 + number * size..8 + (number + 1) * size) else {
        panic!("{}\nthe {how} run ended: {:?} {}", sequence.source, outcome.status, outcome.stderr);
    };
    let part = |(name, size): (&str, usize)| {
        let mut part = bytes.split_off(..size).unwrap().to_vec();
        match name {
            "flags" => {
                let defined = (!sequence.undefined_flags).to_le_bytes();
                part.iter_mut().zip(defined).for_each(|(byte, mask)| *byte &= mask);
            }
            // The last x87 instruction's opcode and addresses.
            "fxsave area" => part[6..24].fill(0),
            _ => {}
        }
        part
    };
    PARTS.map(part).into()
}

fn differences(native: &[Vec<u8>], translated: &[Vec<u8>]) -> String {
    let mut report = String::new();
    for ((name, _), (native, translated)) in PARTS.iter().zip(native.iter().zip(translated)) {
        let words = native.as_chunks().0.iter().zip(translated.as_chunks().0).enumerate();
        for (index, (a, b)) in words.filter(|(_, (a, b))| a != b) {
            let [a, b] = [*a, *b].map(u64::from_le_bytes);
            report += &format!("{name}, word {index}: native {a:#x}, translated {b:#x}\n");
        }
    }
    report
}
