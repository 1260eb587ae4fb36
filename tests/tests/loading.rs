//! Which file is sealed, how its code is mapped, and what is kept for the next start.

use bulkhead_tests::{Outcome, REFUSED, Run, Z_MEM_ERROR, fixture};
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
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

/// Runs the compiler in the run's directory.
fn cc(run: &Run, arguments: &str) {
    let mut cc = Run::native().command("cc");
    run.finish(cc.current_dir(run.path("")).args(arguments.split(' '))).success();
}

#[test]
fn a_library_with_no_soname_under_any_of_its_names() {
    let (run, open) = (Run::sealed(), fixture::program("following/open.c", &[]));
    run.write("z.c", "unsigned long crc32(void) { return 0xe8b7be43; }");
    for directory in ["found", "other"] {
        fs::create_dir(run.path(directory)).unwrap();
        cc(&run, &format!("-shared -fPIC z.c -o {directory}/libz.so.1.3"));
        for link in ["libz.so", "libz.so.1"] {
            symlink("libz.so.1.3", run.path(directory).join(link)).unwrap();
        }
    }
    fs::hard_link(run.path("found/libz.so.1.3"), run.path("plugin.so")).unwrap();
    fs::copy(run.path("plugin.so"), run.path("libz.so.1.4")).unwrap();
    let run = run.env("LD_LIBRARY_PATH", "found");
    for name in ["libz.so", "found/libz.so.1.3", "./plugin.so", "other/libz.so", "./libz.so.1.4"] {
        run.output(&open, &["plain", name]).sealed_success();
    }
}

#[test]
fn a_library_opened_through_a_descriptor() {
    let (program, library) = (fixture::program("hosts/dlopen.c", &[]), fixture::faulty_zlib());
    for path in ["/proc/self/fd/7", "/dev/fd/7"] {
        let script = format!("exec {program:?} {path} 7<{library:?}");
        seals_the_faulty_zlib(|run| run.output("sh", &["-c", &script]));
    }
}

#[test]
fn a_library_with_no_versions_serves_a_program_that_asks_for_them() {
    let run = Run::sealed();
    run.write("z.c", "long compressBound(long len) { return len + 99; }");
    run.write("main.c", "#include <zlib.h>\nint main(void) { return compressBound(1); }");
    cc(&run, "main.c -o main -lz");
    cc(&run, "-shared -fPIC z.c -o libz.so.1 -Wl,-soname,libz.so.1,--no-as-needed");
    let outcome = run.env("LD_LIBRARY_PATH", ".").output("./main", &[]);
    assert_eq!(
        (outcome.code(), outcome.log.calls_of(outcome.pid)),
        (Some(100), Some(1)),
        "{outcome}"
    );
}

#[test]
fn dependencies_are_found_as_the_programs_loader_would_find_them() {
    let run = Run::sealed();
    fs::create_dir(run.path("lib")).unwrap();
    run.write("extra.c", "long extra(void) { return 99; }");
    run.write("z.c", "long extra(void); long compressBound(long len) { return len + extra(); }");
    run.write("main.c", "long compressBound(long); int main(void) { return compressBound(1); }");
    cc(&run, "-shared -fPIC extra.c -o lib/libextra.so");
    cc(&run, "-shared -fPIC z.c -o lib/libz.so.1 -Wl,-soname,libz.so.1 -Llib -lextra");
    // A RUNPATH does not reach a library's dependencies, but the program may have loaded them.
    for flags in ["--disable-new-dtags", "--enable-new-dtags,--no-as-needed -Llib -lextra"] {
        cc(
            &run,
            &format!("main.c -o main lib/libz.so.1 -Wl,-rpath-link,lib,-rpath,$ORIGIN/lib,{flags}"),
        );
        for outcome in [run.output("./main", &[]), run.output("env", &["./main"])] {
            assert_eq!(outcome.code(), Some(100), "{outcome}");
            assert_eq!(outcome.log.calls_of(outcome.pid), Some(1), "{outcome}");
        }
    }
}

#[test]
fn too_few_descriptors_are_named_as_the_cause() {
    let (run, program) = (Run::sealed(), fixture::program("hosts/mappings.c", &[]));
    for limit in 4..8 {
        let outcome = run.output("sh", &["-c", &format!("ulimit -n {limit}; exec {program:?}")]);
        let is_explained = outcome.code() == Some(REFUSED) && outcome.stderr.contains("ulimit -n");
        assert!(is_explained || outcome.code() == Some(0), "{outcome}");
    }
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
