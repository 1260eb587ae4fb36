//! Builds the C code in `fixtures/`. A result is kept until a fixture changes.

use crate::harness;
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const FLAGS: [&str; 7] = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-pthread"];

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// Compiles `fixtures/NAME`, linking it with zlib if it calls zlib.
pub fn program(name: &str, flags: &[&str]) -> PathBuf {
    let file = Path::new(name).file_stem().unwrap();
    let directory = build((name, flags), |directory| {
        let mut cc = Command::new("cc");
        cc.args(FLAGS).arg(source(name)).arg("-o").arg(directory.join(file));
        cc.args(flags).args(["-Wl,--as-needed", "-lz"]);
        cc
    });
    directory.join(file)
}

/// Compiles `fixtures/NAME` with this compiler and only these flags.
pub fn compiled(compiler: &str, name: &str, flags: &[&str]) -> PathBuf {
    let file = Path::new(name).file_stem().unwrap();
    let directory = build((compiler, name, flags), |directory| {
        let mut compile = Command::new(compiler);
        compile.arg(source(name)).arg("-o").arg(directory.join(file)).args(flags);
        compile
    });
    directory.join(file)
}

/// Compiles `fixtures/NAME` as a shared library.
pub fn library(name: &str, soname: &str) -> PathBuf {
    let directory = build((name, soname), |directory| {
        let mut cc = Command::new("cc");
        cc.args(FLAGS).arg(source(name)).arg("-o").arg(directory.join(soname));
        cc.args(["-shared", "-fPIC"]).arg(format!("-Wl,-soname,{soname}"));
        cc
    });
    directory.join(soname)
}

/// A `libz.so.1` that works until its input starts with `!bug NAME ARGUMENT` and a newline. The
/// names are in `fixtures/faulty/bugs.c`.
pub fn faulty_zlib() -> PathBuf {
    build_zlib(&[])
}

/// The same library, with a constructor that commits `bug`: a name, and its argument if it has one.
pub fn faulty_zlib_at_load(bug: &str) -> PathBuf {
    build_zlib(&[&format!("-DBUG_AT_LOAD=\"{bug}\"")])
}

/// Where `nm` puts a function.
pub fn addresses(library: &Path, function: &str) -> Range<u64> {
    let table = harness::output(Command::new("nm").arg("--format=posix").arg(library)).unwrap();
    let hex = |digits| u64::from_str_radix(digits, 16).unwrap();
    let table = String::from_utf8_lossy(&table);
    let found = table.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [name, _, start, size] if name == function => Some(hex(start)..hex(start) + hex(size)),
        _ => None,
    });
    found.unwrap_or_else(|| panic!("{} has no {function}", library.display()))
}

fn build_zlib(flags: &[&str]) -> PathBuf {
    let directory = build(("faulty", flags), |directory| {
        let mut script = Command::new(source("faulty/build.sh"));
        script.arg(directory).args(flags);
        script
    });
    directory.join("libz.so.1")
}

fn build(key: impl Hash, command: impl FnOnce(&Path) -> Command) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hash_tree(&source(""), &mut hasher);
    let built = crate::kept(&format!("{:016x}", hasher.finish()));
    if !built.exists() {
        let draft = TempDir::new_in(built.parent().unwrap()).unwrap();
        fs::set_permissions(&draft, Permissions::from_mode(0o755)).unwrap();
        harness::output(&mut command(draft.path())).unwrap();
        // Another test may have finished the same build meanwhile, and be using it.
        let renamed = fs::rename(&draft, &built);
        assert!(built.exists(), "{renamed:?}");
    }
    built
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) {
    if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| hash_tree(&entry.unwrap().path(), hasher));
    } else {
        fs::read(path).unwrap().hash(hasher);
    }
}
