//! Every answer here is compared with the real loader's.

mod common;

use bulkhead_elf::{Closure, ElfFile, Error, LOADER, LOADER_NAME, Search};
use common::{Workshop, stdout};
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

const MAIN: &str = "int main(void) { return 0; }";
const RPATH: &str = "-Wl,--disable-new-dtags,-rpath,";
const RUNPATH: &str = "-Wl,--enable-new-dtags,-rpath,";
const SYSTEM_CACHE: &str = "/etc/ld.so.cache";

type Answers = BTreeMap<String, Option<PathBuf>>;

fn ours(program: &Path, library_path: &str) -> Answers {
    let search = Search::new(library_path.as_ref(), SYSTEM_CACHE.as_ref());
    let mut closure = Closure::new(&search);
    closure.add("program".as_ref(), ElfFile::open(program).unwrap()).unwrap();
    let found = closure.members()[1..].iter().map(|it| (&it.name, Some(it.elf.path().to_owned())));
    let all = found.chain(closure.missing().iter().map(|(name, _)| (name, None)));
    let all = all.filter(|(name, _)| *name != LOADER_NAME);
    all.map(|(name, path)| (name.to_str().unwrap().to_owned(), path)).collect()
}

fn loaders(program: &Path, library_path: &str) -> Answers {
    let mut trace = Command::new(program);
    trace.env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_LIBRARY_PATH", library_path);
    let answer = |line: &str| {
        let (name, rest) = line.trim().split_once(" => ")?;
        Some((name.to_owned(), rest.split_once(" (").map(|(path, _)| path.into())))
    };
    stdout(&mut trace).lines().filter_map(answer).collect()
}

/// Where both find `name`.
fn agreed(program: &Path, library_path: &str, name: &str) -> Option<PathBuf> {
    let answers = ours(program, library_path);
    assert_eq!(answers, loaders(program, library_path));
    answers[name].clone()
}

/// A copy of `libleaf.so` in each of `directories`, and in `link`.
fn leaves(directories: &[&str]) -> Workshop {
    let shop = Workshop::new();
    let leaf = fs::read(shop.library("link/libleaf.so", "", "")).unwrap();
    for directory in directories {
        shop.write(&format!("{directory}/libleaf.so"), &leaf);
    }
    shop
}

fn program(shop: &Workshop, flags: &str) -> PathBuf {
    shop.cc("main", MAIN, &format!("-Llink -Wl,-rpath-link,link {flags}"))
}

#[test]
fn the_library_path_comes_after_rpath_and_before_runpath() {
    let shop = leaves(&["own", "variable"]);
    let variable = format!("/nonexistent;{}", shop.path("variable").display());
    for (tag, variable, winner) in
        [(RPATH, &*variable, "own"), (RUNPATH, &variable, "variable"), (RUNPATH, "", "own")]
    {
        let main = program(&shop, &format!("-lleaf {tag}$ORIGIN/own"));
        let expected = shop.path(winner).join("libleaf.so");
        assert_eq!(agreed(&main, variable, "libleaf.so"), Some(expected));
    }
}

#[test]
fn rpath_is_inherited_unless_the_library_has_a_runpath() {
    let shop = leaves(&["own", "own/near"]);
    for (program_tag, middle_flags, expected) in [
        (RPATH, String::new(), Some("own")),
        (RUNPATH, String::new(), None),
        (RPATH, format!("{RUNPATH}/nonexistent"), None),
        (RPATH, format!("{RPATH}${{ORIGIN}}/near"), Some("own/near")),
    ] {
        shop.library("own/libmiddle.so", "", &format!("-Llink -lleaf {middle_flags}"));
        let main = program(&shop, &format!("-Lown -lmiddle {program_tag}$ORIGIN/own"));
        let expected = expected.map(|directory| shop.path(directory).join("libleaf.so"));
        assert_eq!(agreed(&main, "", "libleaf.so"), expected);
    }
}

#[test]
fn tokens_expand_to_the_loaders_own_values() {
    let shop =
        leaves(&["lib", "lib64", "lib/x86_64-linux-gnu", "x86_64", "haswell", "$ORIGINAL", "$"]);
    for path in ["$ORIGIN/$LIB", "$ORIGIN/${PLATFORM}", "$ORIGIN/$ORIGINAL", "$ORIGIN/$"] {
        let main = program(&shop, &format!("-lleaf {RUNPATH}{path}"));
        assert!(agreed(&main, "", "libleaf.so").is_some(), "{path}");
    }
    let main = program(&shop, "-lleaf");
    assert_eq!(agreed(&main, "$ORIGIN/link", "libleaf.so"), Some(shop.path("link/libleaf.so")));
}

#[test]
fn the_best_hwcaps_directory_wins_in_a_search_and_in_the_cache() {
    let levels = ["v2", "v3", "v4"].map(|level| format!("own/glibc-hwcaps/x86-64-{level}"));
    let shop = leaves(&["own", &levels[0], &levels[1], &levels[2]]);
    let main = program(&shop, &format!("-lleaf {RUNPATH}$ORIGIN/own"));
    let best = agreed(&main, "", "libleaf.so").unwrap();
    assert_ne!(best, shop.path("own/libleaf.so"));

    // With -r, ldconfig reads and writes nothing outside the workshop.
    let listing = shop.path("own").strip_prefix("/").unwrap().join("");
    let root = Workshop::new();
    for directory in ["own", &levels[0], &levels[1], &levels[2]] {
        let path = shop.path(directory).join("libleaf.so");
        root.write(&path.to_str().unwrap()[1..], fs::read(&path).unwrap());
    }
    root.write("etc/ld.so.conf", format!("/{}\n", listing.display()));
    stdout(Command::new("/sbin/ldconfig").arg("-r").arg(root.path("")));
    let search = Search::new("".as_ref(), &root.path("etc/ld.so.cache"));
    assert_eq!(search.find("libleaf.so".as_ref(), &[]).unwrap().unwrap().path(), best);
}

#[test]
fn a_foreign_file_is_passed_over_but_a_damaged_one_is_an_error() {
    let shop = leaves(&["own"]);
    let main = program(&shop, &format!("-lleaf {RUNPATH}$ORIGIN/first:$ORIGIN/own"));
    let leaf = fs::read(shop.path("own/libleaf.so")).unwrap();
    for (offset, value) in [(4, 1), (18, 183)] {
        let mut foreign = leaf.clone();
        foreign[offset] = value;
        shop.write("first/libleaf.so", foreign);
        assert_eq!(agreed(&main, "", "libleaf.so"), Some(shop.path("own/libleaf.so")));
    }
    let damaged = shop.write("first/libleaf.so", &leaf[..100]);
    let search = Search::new("".as_ref(), SYSTEM_CACHE.as_ref());
    let added = Closure::new(&search).add("main".as_ref(), ElfFile::open(&main).unwrap());
    let failure = added.unwrap_err();
    assert!(matches!(failure.error, Error::Damaged(_)) && failure.path == damaged, "{failure}");
}

#[test]
fn a_cycle_and_a_second_name_load_nothing_twice() {
    let shop = Workshop::new();
    shop.cc("link/libleaf.so", "", "-shared");
    symlink("libleaf.so", shop.path("link/libalias.so")).unwrap();
    shop.library("link/libmiddle.so", "", "-Llink -lalias");
    shop.cc("link/libleaf.so", "", "-shared -Llink -lmiddle");
    let main = program(&shop, &format!("-lleaf {RPATH}$ORIGIN/link"));
    assert_eq!(agreed(&main, "", "libmiddle.so"), Some(shop.path("link/libmiddle.so")));
}

#[test]
fn default_directories_can_be_turned_off() {
    let shop = Workshop::new();
    shop.library("link/libleaf.so", "", "-lm -Wl,-z,nodefaultlib");
    let main = program(&shop, &format!("-lleaf {RUNPATH}$ORIGIN/link"));
    assert_eq!(agreed(&main, "", "libm.so.6"), None);
}

#[test]
fn the_systems_programs_resolve_with_and_without_the_cache() {
    for program in ["/bin/ls", "/bin/sh", "/bin/tar"] {
        assert!(agreed(program.as_ref(), "", "libc.so.6").is_some());
    }
    let search = Search::new("".as_ref(), "/nonexistent".as_ref());
    let libc = search.find("libc.so.6".as_ref(), &[]).unwrap().unwrap();
    let directory = |path: &Path| path.canonicalize().unwrap().parent().unwrap().to_owned();
    assert_eq!(directory(libc.path()), directory(LOADER.as_ref()));
}
