//! Which file is sealed, how its code is mapped, and what is kept for the next start.

use bulkhead_tests::{Outcome, Run, Z_MEM_ERROR, fixture};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const CRASH: &str = "!bug crash\n";

/// The faulty zlib was the one in use: natively it crashed, and sealed it did not.
fn seals_the_faulty_zlib(launch: impl Fn(Run) -> Outcome) -> Outcome {
    assert_eq!(launch(Run::native()).signal(), Some(libc::SIGSEGV));
    let sealed = launch(Run::sealed());
    let starts = sealed.success().log.events("start");
    let path = Path::new(starts[0]["path"].as_str().unwrap());
    assert_eq!(path.canonicalize().unwrap(), fixture::faulty_zlib().canonicalize().unwrap());
    sealed
}

fn search_path(tag: &str) -> String {
    format!("-Wl,{tag},-rpath,{}", fixture::faulty_zlib().parent().unwrap().display())
}

#[test]
fn a_library_found_by_rpath_or_runpath() {
    for tag in ["--disable-new-dtags", "--enable-new-dtags"] {
        let program = fixture::program("hosts/mappings.c", &[&search_path(tag)]);
        seals_the_faulty_zlib(|run| run.output(&program, &[CRASH]));
    }
}

#[test]
fn a_program_that_is_not_position_independent() {
    let program = fixture::program("hosts/mappings.c", &["-no-pie", "-fno-pie"]);
    seals_the_faulty_zlib(|run| run.faulty().output(&program, &[CRASH]));
}

#[test]
fn a_library_opened_by_name() {
    let program = fixture::program("hosts/dlopen.c", &[&search_path("--enable-new-dtags")]);
    let sealed = seals_the_faulty_zlib(|run| run.output(&program, &["libz.so.1"]));
    assert_eq!(sealed.text(), format!("{Z_MEM_ERROR}\n").repeat(2));
}

#[test]
fn a_library_opened_by_its_path() {
    let (program, library) = (fixture::program("hosts/dlopen.c", &[]), fixture::faulty_zlib());
    let sealed = seals_the_faulty_zlib(|run| run.output(&program, &[library.to_str().unwrap()]));
    assert_eq!(sealed.text(), format!("{Z_MEM_ERROR}\n").repeat(2));
}

#[test]
fn every_spelling_of_the_library() {
    let (program, library) = (fixture::program("hosts/mappings.c", &[]), fixture::faulty_zlib());
    for name in ["z", "libz.so.1", library.to_str().unwrap()] {
        let run = Run::with_options(&["--isolate", name]).faulty();
        run.output(&program, &[CRASH]).success().only_fault();
    }
}

#[test]
fn a_users_contract_replaces_the_bundled_one() {
    let (program, contract) =
        (fixture::program("hosts/dlopen.c", &[]), fixture::source("own.contract"));
    let run = Run::with_options(&["--isolate", "libz", "--contract", contract.to_str().unwrap()]);
    assert_eq!(run.faulty().output(program, &["libz.so.1"]).success().text(), "-3\n-3\n");
}

#[test]
fn the_example_policy() {
    let policy = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/policy.toml");
    let run = Run::with_options(&["--policy", policy]).faulty();
    let sealed = run.output(fixture::program("hosts/mappings.c", &[]), &["!bug spin\n"]);
    assert_eq!(sealed.success().only_fault()["compartment"], "gzip");
}

#[test]
fn the_command_becomes_the_program() {
    let script = "import os, zlib; zlib.crc32(b'x'); print(os.getpid()); raise SystemExit(7)";
    let sealed = Run::sealed().output("/usr/bin/python3", &["-c", script]);
    assert_eq!((sealed.code(), sealed.json()), (Some(7), sealed.pid.into()), "{sealed}");
    assert!(sealed.log.calls_of(sealed.pid) > Some(0), "{sealed}");
}

/// The permissions and name of each executable mapping.
fn code(outcome: &Outcome) -> Vec<(String, String)> {
    let mapping = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        (fields[1].to_owned(), fields[5..].join(" "))
    };
    outcome.success().text().lines().map(mapping).filter(|(mode, _)| mode.contains('x')).collect()
}

#[test]
fn code_comes_from_files_and_never_from_the_real_library() {
    let program = fixture::program("hosts/mappings.c", &[]);
    let real = fixture::faulty_zlib().canonicalize().unwrap();
    let native = code(&Run::native().faulty().output(&program, &[]));
    assert!(native.iter().any(|(_, name)| *name == real));

    for arguments in [&[][..], &[CRASH]] {
        for (mode, name) in code(&Run::sealed().faulty().output(&program, arguments)) {
            assert!(!mode.contains('w'), "{name} is writable and executable");
            let is_file = name.starts_with('/') && !name.starts_with("/dev/zero");
            assert!(is_file || name == "[vdso]" || name == "[vsyscall]", "anonymous code: {name}");
            assert_ne!(name, real);
        }
    }
}

#[test]
fn it_works_where_written_pages_may_not_become_code() {
    let strict = fixture::program("no_written_code.c", &[]);
    let victim = fixture::program("victim.c", &[]);
    let strictly = |run: Run, bug| {
        let run = run.faulty();
        let inner = run.command(&victim);
        let mut command = Run::native().command(&strict);
        command.current_dir(run.path("")).arg(inner.get_program()).args(inner.get_args());
        command.envs(inner.get_envs().map(|(name, value)| (name, value.unwrap())));
        run.finish(command.args(["uncompress", bug])).success().json()
    };
    for bug in ["map_code", "protect_code"] {
        assert_eq!(strictly(Run::native(), bug)["output"], "refused", "the filter should bite");
    }
    assert_eq!(strictly(Run::sealed(), "crash")["code"], Z_MEM_ERROR);
}

/// Each file below `directory`, with its inode, which changes if it is made again.
fn files(directory: &Path) -> Vec<(PathBuf, u64)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        match entry.metadata().unwrap() {
            file if file.is_dir() => found.extend(files(&entry.path())),
            file => found.push((entry.path(), file.ino())),
        }
    }
    found.sort();
    found
}

#[test]
fn translations_are_cached_and_follow_the_librarys_contents() {
    let program = fixture::program("hosts/mappings.c", &[]);
    let run = Run::sealed();
    let (cache, library) = (run.path("cache"), run.path("libz.so.1"));
    let run = run.env("BULKHEAD_CACHE", &cache).library(&library);

    fs::copy(fixture::faulty_zlib(), &library).unwrap();
    run.output(&program, &[]).sealed_success();
    let cold = files(&cache);
    assert!(!cold.is_empty());
    assert!(run.output(&program, &[]).sealed_success().log.events("denied").is_empty());
    assert_eq!(files(&cache), cold);

    fs::copy(fixture::faulty_zlib_at_load("create planted"), &library).unwrap();
    let updated = run.output(&program, &[]);
    assert!(!updated.sealed_success().log.events("denied").is_empty(), "{updated}");
}
