//! Lists every contract in `contracts/`, so that a new library is only a new file.

use std::path::Path;
use std::{env, error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let directory = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../../contracts");
    println!("cargo::rerun-if-changed={}", directory.display());
    let mut entries = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        if path.extension().is_some_and(|extension| extension == "contract") {
            entries.push(format!("({name:?}, include_str!({path:?})),"));
        }
    }
    entries.sort();
    let list = Path::new(&env::var("OUT_DIR")?).join("bundled.rs");
    Ok(fs::write(list, format!("&[{}]", entries.concat()))?)
}
