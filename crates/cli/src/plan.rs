//! Works out what a compartment loads, and writes the stand-in that tells the runtime so.

use crate::failure::refusal;
use crate::{parts, translation};
use anyhow::Result;
use bulkhead_abi::plan::{File, Plan};
use bulkhead_abi::session::{Compartment, Library};
use bulkhead_cache::{Cache, Kind};
use bulkhead_elf::{Closure, Elf, ElfFile, Exports, Host, LOADER, LOADER_NAME, Search};
use bulkhead_translate::Options;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// The path of the stand-in for `library`, when the loader has chosen the file at `path` for it.
pub fn stand_in(
    cache: &Cache,
    search: &Search,
    host: Option<Host>,
    compartment: &Compartment,
    library: &Library,
    path: &Path,
) -> Result<PathBuf> {
    let mut closure = Closure::within(search, host);
    let mut libraries = vec![closure.add(library.name.as_ref(), ElfFile::open(path)?)?];
    for other in &compartment.libraries {
        let index = match closure.position(other.name.as_ref()) {
            Some(index) => index,
            None => closure.add(other.name.as_ref(), ElfFile::open(as_path(&other.path))?)?,
        };
        if !libraries.contains(&index) {
            libraries.push(index);
        }
    }
    let resident = closure.add("resident".as_ref(), ElfFile::open(&parts::resident(cache)?)?)?;
    let loader = closure.add(LOADER_NAME.as_ref(), ElfFile::open(Path::new(LOADER))?)?;
    require_complete(&closure)?;

    let members = closure.members();
    let real = &members[0].elf;
    let exports = Elf::parse(real.file.bytes()).and_then(|elf| Exports::read(&elf));
    let exports = exports.map_err(|error| error.at(path))?;

    let options = Options { check_pointers: compartment.checks_pointers, ..Options::default() };
    let file = |index: usize| -> Result<File> {
        let (name, file) = (Path::new(&members[index].name), &members[index].elf.file);
        Ok(File {
            name: name.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            // However a file is reached, it then gets the stand-in that was made ahead of time.
            path: c_string(lasting_path(&file.path)?)?,
            identity: file.identity(),
            image: c_string(translation::image_of_file(cache, file, options)?)?,
        })
    };
    let dependencies = (0..members.len())
        .filter(|index| !libraries.contains(index) && ![resident, loader].contains(index));
    let plan = Plan {
        compartment: compartment.name.clone(),
        limits: compartment.limits,
        libraries: libraries.iter().copied().map(file).collect::<Result<_>>()?,
        dependencies: dependencies.map(file).collect::<Result<_>>()?,
        loader: file(loader)?,
        resident: file(resident)?,
        exports: exports.table(),
        contract: library.contract.clone(),
    };
    let soname = real.links.soname.as_deref().unwrap_or(library.name.as_ref());
    let bytes = bulkhead_elf::stand_in(soname, &exports, &postcard::to_stdvec(&plan)?);
    Ok(cache.keep(Kind::StandIn, &bytes)?)
}

fn lasting_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(|error| {
        refusal!(
            "{path:?} leads to no file that a compartment could open again: {error}",
            "Load the library from a file that has a name, and not from a memfd or a deleted file.",
        )
    })
}

pub fn require_complete(closure: &Closure) -> Result<()> {
    match closure.missing().first() {
        None => Ok(()),
        Some((name, needed_by)) => Err(refusal!(
            "{needed_by:?} needs {name:?}, which was not found",
            "Install it, or add its directory to LD_LIBRARY_PATH.",
        )),
    }
}

pub fn c_string(path: PathBuf) -> Result<CString> {
    Ok(CString::new(path.into_os_string().into_vec())?)
}

pub fn as_path(path: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(path.to_bytes()))
}
