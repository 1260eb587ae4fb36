use crate::failure::{self, refusal};
use anyhow::{Context, Result};
use bulkhead_abi::image;
use bulkhead_elf::{Elf, Error, MappedFile};
use bulkhead_translate::{Translation, Trap};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Check that a translation keeps every rule
#[derive(clap::Args)]
pub struct Args {
    /// List each instruction that becomes a trap, with its address
    #[arg(long)]
    traps: bool,
    /// Write the one file's translation here
    #[arg(long, value_name = "IMAGE")]
    save: Option<PathBuf>,
    /// An ELF file to translate and check, an image to check, or a directory to search for shared
    /// libraries
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

const REJECTED: i32 = 1;

#[derive(Default)]
struct Summary {
    verified: usize,
    rejected: usize,
    unchecked: usize,
    with_traps: usize,
    /// For each mnemonic, its traps and the files that have one.
    traps: BTreeMap<String, (usize, usize)>,
    status: i32,
}

/// Checks every file, and returns the worst status.
pub fn run(args: Args) -> Result<i32> {
    let is_survey = args.paths.len() > 1 || args.paths[0].is_dir();
    if is_survey && args.save.is_some() {
        return Err(refusal!("--save writes one image", "Name a single ELF file."));
    }
    let mut summary = Summary::default();
    for path in &args.paths {
        let files =
            if path.is_dir() { libraries_under(path, &mut summary) } else { vec![path.clone()] };
        for file in files {
            match check(&file, &args, &mut summary) {
                Ok(report) => io::stdout().write_all(report.as_bytes())?,
                Err(error) => summary.fail(&error),
            }
        }
    }
    if is_survey {
        summary.print()?;
    }
    Ok(summary.status)
}

fn check(path: &Path, args: &Args, summary: &mut Summary) -> Result<String> {
    let file = MappedFile::open(path)?;
    let translation = translate(&file)?;
    let image = translation.as_ref().map_or(file.bytes(), |translation| &translation.image);
    if let Some(place) = &args.save {
        if translation.is_none() || MappedFile::open(place).is_ok_and(|it| it.is_same_file(&file)) {
            return Err(refusal!(
                "--save needs an ELF file, and another place for its image",
                "Check both paths."
            ));
        }
        fs::write(place, image).with_context(|| format!("cannot write {place:?}"))?;
    }
    let name = path.to_string_lossy().escape_debug().to_string();
    let instructions = match bulkhead_verify::verify(image) {
        Ok(verified) => verified.instructions(),
        Err(rejection) => {
            summary.rejected += 1;
            summary.status = summary.status.max(REJECTED);
            return Ok(format!("{name}: rejected: {rejection}\n"));
        }
    };
    summary.verified += 1;
    let verdict = format!("{name}: verified, {instructions} instructions");
    // An image does not record which of its instructions are traps.
    let Some(Translation { traps, .. }) = &translation else { return Ok(verdict + "\n") };
    summary.count(traps);
    let line = |Trap { address, mnemonic }: &Trap| format!("  {address:#x} {mnemonic}\n");
    let list: String = traps.iter().filter(|_| args.traps).map(line).collect();
    Ok(format!("{verdict}, {} traps\n{list}", traps.len()))
}

/// `None` for an image. One that also passes for a library is still an image to the runtime.
fn translate(file: &MappedFile) -> Result<Option<Translation>> {
    match Elf::parse(file.bytes()) {
        _ if image::has_magic(file.bytes()) => Ok(None),
        Err(Error::NotElf) => Ok(None),
        Err(error) => Err(error.at(&file.path).into()),
        Ok(_) => bulkhead_translate::translate(file.bytes())
            .map(Some)
            .with_context(|| format!("cannot translate {:?}", file.path)),
    }
}

/// Each x86-64 file named `*.so` or `*.so.*`, once. It follows no link and enters no other mount.
fn libraries_under(root: &Path, summary: &mut Summary) -> Vec<PathBuf> {
    let device = root.metadata().map_or(0, |root| root.dev());
    let (mut pending, mut seen, mut found) = (vec![root.to_owned()], BTreeSet::new(), Vec::new());
    while let Some(directory) = pending.pop() {
        let entries = fs::read_dir(&directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.with_context(|| format!("cannot list {directory:?}"));
        for entry in entries.map_err(|error| summary.fail(&error)).unwrap_or_default() {
            match entry.metadata() {
                Ok(it) if it.is_dir() && it.dev() == device => pending.push(entry.path()),
                Ok(it) if it.is_file() && is_library(&entry.path()) && seen.insert(it.ino()) => {
                    found.push(entry.path());
                }
                _ => {}
            }
        }
    }
    if found.is_empty() {
        summary.fail(&refusal!("{root:?} holds no shared library", "Check the path."));
    }
    found.sort();
    found
}

/// A file that is damaged or cannot be read counts, so that it is reported.
fn is_library(path: &Path) -> bool {
    use Error::{NotElf, NotLoadable, WrongClass, WrongMachine};
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_foreign = |file: MappedFile| {
        matches!(Elf::parse(file.bytes()), Err(NotElf | NotLoadable | WrongClass | WrongMachine(_)))
    };
    (name.ends_with(".so") || name.contains(".so."))
        && !MappedFile::open(path).is_ok_and(is_foreign)
}

impl Summary {
    fn fail(&mut self, error: &anyhow::Error) {
        self.unchecked += 1;
        self.status = self.status.max(failure::report(error));
    }

    fn count(&mut self, traps: &[Trap]) {
        self.with_traps += usize::from(!traps.is_empty());
        let mut seen = BTreeSet::new();
        for Trap { mnemonic, .. } in traps {
            let (count, files) = self.traps.entry(mnemonic.clone()).or_default();
            *count += 1;
            *files += usize::from(seen.insert(mnemonic));
        }
    }

    fn print(&self) -> io::Result<()> {
        let Self { verified, rejected, unchecked, with_traps, .. } = self;
        let mut out = io::stdout().lock();
        writeln!(
            out,
            "\n{verified} verified ({with_traps} with traps), {rejected} rejected, {unchecked} not checked"
        )?;
        let mut rows: Vec<_> = self.traps.iter().collect();
        rows.sort_by_key(|(_, (count, files))| std::cmp::Reverse((*files, *count)));
        if !rows.is_empty() {
            writeln!(out, "\n{:>7} {:>7}  instruction", "files", "traps")?;
        }
        rows.iter()
            .try_for_each(|(name, (count, files))| writeln!(out, "{files:7} {count:7}  {name}"))
    }
}
