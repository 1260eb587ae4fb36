//! How the time of translation and of verification grows with the size of the code.

use super::Bench;
use crate::cores::Core;
use crate::report::{Findings, Results, Scaling};
use crate::rounds::Samples;
use anyhow::{Context, Result, ensure};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectKind, ObjectSection, ReadCache, SectionKind};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Instant;

const DIRECTORIES: [&str; 2] = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64"];

type Phase = fn(&Bench, &Subject) -> Result<()>;
const PHASES: [(&str, Phase); 2] = [
    ("translate", |bench, subject| (bench.phases.translate)(&subject.elf).map(drop)),
    ("verify", |bench, subject| (bench.phases.verify)(&subject.image)),
];

struct Library {
    path: PathBuf,
    /// Of its executable sections.
    megabytes: f64,
}

struct Subject<'a> {
    library: &'a Library,
    elf: Vec<u8>,
    image: Vec<u8>,
}

pub fn run(bench: &Bench) -> Result<Findings> {
    let phases = bench.choose(&PHASES, |(name, _)| name)?;
    let (sizes, rounds) = if bench.quick { ([0.3, 3.0], 2) } else { ([3.0, 30.0], 6) };
    let libraries = installed();
    let [small, large] = sizes.map(|size| nearest(&libraries, size));
    let (small, large) = (small?, large?);
    ensure!(
        large.megabytes >= sizes[1] / 2.0,
        "no library here has near {} MB of code; `apt-get install clang` as root brings one",
        sizes[1]
    );
    let mut subjects = [Subject::new(bench, small)?, Subject::new(bench, large)?];

    let mut results = Vec::new();
    for (name, phase) in phases {
        let mut samples = Samples::new(rounds);
        let sample = |subject: &mut Subject| {
            let start = Instant::now();
            phase(bench, subject)?;
            Ok(start.elapsed().as_secs_f64() * 1e3 / subject.library.megabytes)
        };
        Core::Work.run(|| samples.take(&mut subjects, sample))?;
        results.push(Scaling::new(name, [small.megabytes, large.megabytes], &samples));
    }
    let describe = |size, Library { path, megabytes }: &Library| {
        format!("The {size} library is {}, with {megabytes:.1} MB of code.", path.display())
    };
    let meaning = "The ratio is of their times for each MB, so linear time gives 1.".to_owned();
    let notes = vec![describe("small", small), describe("large", large), meaning];
    Ok(Findings::new(Results::Scalings(results), notes))
}

impl<'a> Subject<'a> {
    fn new(bench: &Bench, library: &'a Library) -> Result<Self> {
        let path = &library.path;
        let elf = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
        let image = (bench.phases.translate)(&elf);
        Ok(Self {
            library,
            image: image.with_context(|| format!("cannot translate {path:?}"))?,
            elf,
        })
    }
}

fn installed() -> Vec<Library> {
    let entries = DIRECTORIES.iter().flat_map(fs::read_dir).flatten().flatten();
    let files = entries.filter_map(|entry| entry.path().canonicalize().ok());
    let library = |path: PathBuf| Some(Library { megabytes: code_size(&path)? as f64 / 1e6, path });
    files.filter(|path| path.is_file()).filter_map(library).collect()
}

/// `None` for anything but a shared library.
fn code_size(path: &Path) -> Option<u64> {
    let file = ReadCache::new(File::open(path).ok()?);
    let elf = ElfFile64::<Endianness, _>::parse(&file).ok()?;
    let code = elf.sections().filter(|section| section.kind() == SectionKind::Text);
    (elf.kind() == ObjectKind::Dynamic).then(|| code.map(|section| section.size()).sum())
}

fn nearest(libraries: &[Library], megabytes: f64) -> Result<&Library> {
    let distance = |library: &Library| (library.megabytes / megabytes).ln().abs();
    let found = libraries.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)));
    found.with_context(|| format!("there is no shared library in {}", DIRECTORIES.join(" or ")))
}
