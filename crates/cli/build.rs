//! Compiles the auditor and the resident, and fingerprints the translator.

use std::env;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

const COMMON: &str =
    "--edition=2024 -Cpanic=abort -Copt-level=s -Clto -Ccodegen-units=1 -Cstrip=symbols";
const AUDITOR: &str = "--crate-type=cdylib -Clink-arg=-nostdlib -Clink-arg=-nostartfiles \
                       -Clink-arg=-Wl,-z,now -Clink-arg=-Wl,--no-undefined";
const RESIDENT: &str = "--crate-type=bin";

/// What decides an image's bytes, besides the library.
const TRANSLATOR: [&str; 5] = [
    "../translate/Cargo.toml",
    "../translate/src",
    "../verify/src",
    "../symbols/src",
    "../abi/src",
];

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    println!("cargo::rerun-if-changed=embedded");
    compile("embedded/auditor.rs", AUDITOR, &out.join("auditor.so"))?;
    compile("embedded/resident.rs", RESIDENT, &out.join("resident"))?;

    let mut hasher = blake3::Hasher::new();
    for path in TRANSLATOR {
        println!("cargo::rerun-if-changed={path}");
        hash_tree(Path::new(path), &mut hasher)?;
    }
    // The cache knows its copy of the command by this.
    println!("cargo::rustc-link-arg-bins=-Wl,--build-id=sha1");
    fs::write(out.join("translator-hash"), hasher.finalize().as_bytes())
}

fn compile(source: &str, flags: &str, output: &Path) -> io::Result<()> {
    let status = Command::new(env::var_os("RUSTC").expect("Cargo sets RUSTC"))
        .args(COMMON.split_whitespace().chain(flags.split_whitespace()))
        .args([source, "-o"])
        .arg(output)
        .status()?;
    assert!(status.success(), "{source} does not compile");
    Ok(())
}

fn hash_tree(path: &Path, hasher: &mut blake3::Hasher) -> io::Result<()> {
    if path.is_file() {
        hasher.update(blake3::hash(&fs::read(path)?).as_bytes());
        return Ok(());
    }
    let children = path.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut children = children.collect::<io::Result<Vec<_>>>()?;
    children.sort();
    children.iter().try_for_each(|child| hash_tree(child, hasher))
}
