//! Each case of each fixture, compared with its native run.

use crate::{Pair, c_program, plugin};
use bulkhead_tests::{Run, fixture, skip};
use std::path::{Path, PathBuf};

/// The cases that do not reach their end, and the signal that stops each.
const FATAL: [(&str, i32); 7] = [
    ("aborting", libc::SIGABRT),
    ("broken_pipe", libc::SIGPIPE),
    ("crashing", libc::SIGSEGV),
    ("crashing_while_blocked", libc::SIGSEGV),
    ("raising", libc::SIGUSR1),
    ("stack_overflow", libc::SIGSEGV),
    ("uncaught", libc::SIGABRT),
];

fn compare_cases(program: &Path, options: &[&str], arguments: &[&str]) {
    let names = Run::native().output(program, &[]).success().text();
    assert!(names.lines().count() > 2);
    for name in names.lines() {
        if name == "avx2" && !is_x86_feature_detected!("avx2")
            || name == "avx512" && !is_x86_feature_detected!("avx512f")
        {
            skip(&format!("this CPU lacks {name}"));
            continue;
        }
        let outcome = Pair::new(options).same(program, &[&[name], arguments].concat());
        match FATAL.iter().find(|(fatal, _)| *fatal == name) {
            Some((_, signal)) => assert_eq!(outcome.signal(), Some(*signal), "{name}: {outcome}"),
            None => _ = outcome.success(),
        }
    }
}

fn builds(compilers: [&str; 2], name: &str) -> Vec<PathBuf> {
    let [gnu, clang] = compilers;
    let kinds: [(_, &[_]); 5] = [
        (gnu, &[]),
        (gnu, &["-O0", "-fno-pie", "-no-pie"]),
        (gnu, &["-static"]),
        (clang, &[]),
        (clang, &["-fno-pie", "-no-pie"]),
    ];
    let standard: &[_] = if name.ends_with("cpp") { &["-std=c++17"] } else { &[] };
    kinds.map(|(compiler, flags)| c_program(compiler, name, &[flags, standard].concat())).into()
}

#[test]
fn c_from_gcc_and_clang() {
    builds(["gcc", "clang"], "language.c").iter().for_each(|it| compare_cases(it, &[], &[]));
}

#[test]
fn exceptions_from_gcc_and_clang() {
    builds(["g++", "clang++"], "exceptions.cpp").iter().for_each(|it| compare_cases(it, &[], &[]));
}

#[test]
fn a_static_pie() {
    compare_cases(&c_program("gcc", "language.c", &["-static-pie"]), &[], &[]);
}

#[test]
fn signals_from_gcc() {
    compare_cases(&c_program("gcc", "signals.c", &[]), &[], &[]);
}

#[test]
fn signals_from_clang_without_pie() {
    compare_cases(&c_program("clang", "signals.c", &["-fno-pie", "-no-pie"]), &[], &[]);
}

#[test]
fn files_mappings_and_threads() {
    compare_cases(&c_program("gcc", "system.c", &[]), &[], &[]);
}

#[test]
fn libraries_that_are_loaded_later() {
    let (program, plugin) = (c_program("gcc", "plugins.c", &[]), plugin());
    let path = plugin.to_str().unwrap();
    compare_cases(&program, &["--read", path], &[path]);

    let on_the_path = Pair::new(&[]).env("LD_LIBRARY_PATH", plugin.parent().unwrap());
    assert_eq!(
        on_the_path.same(&program, &["once", "libplugin.so"]).text(),
        "ask_plugin(): -42\ndone\n"
    );
    let ungranted = Run::whole(&[]).output(&program, &["once", path]);
    assert!(ungranted.text().contains("Permission denied"), "{ungranted}");
}

#[test]
fn a_library_is_translated_under_a_limit_on_file_size() {
    let (program, plugin) = (c_program("gcc", "plugins.c", &[]), plugin());
    let path = plugin.to_str().unwrap();
    let with_empty_cache = Pair::new(&["--read", path]).env("BULKHEAD_CACHE", "cache");
    with_empty_cache.same(program, &["with_small_files", path]).success();
}

#[test]
fn libraries_from_old_toolchains() {
    let program = c_program("gcc", "plugins.c", &[]);
    for flag in ["-Wl,-z,execstack", "-Wl,-z,max-page-size=0x200000,-z,noseparate-code"] {
        let plugin = c_program("gcc", "plugin.c", &["-shared", "-fPIC", flag]);
        let path = plugin.to_str().unwrap();
        compare_cases(&program, &["--read", path], &[path]);
    }
}

#[test]
fn rust() {
    let program = fixture::compiled("rustc", "exec/program.rs", &["-O", "--edition=2024"]);
    for (name, code) in [("threads", 0), ("unwinding", 101), ("files", 0)] {
        assert_eq!(Pair::new(&[]).same(&program, &[name]).code(), Some(code));
    }
    // The message has the thread's id.
    let overflow = Run::whole(&[]).output(&program, &["overflow"]);
    assert_eq!(overflow.signal(), Some(libc::SIGABRT), "{overflow}");
    assert!(overflow.stderr.contains("has overflowed its stack"), "{overflow}");
}

#[test]
fn a_crash_is_logged_with_its_place() {
    let program = c_program("gcc", "signals.c", &[]);
    let outcome = Run::whole(&[]).output(&program, &["crashing"]);
    let fault = outcome.only_fault();
    assert_eq!((&fault["reason"], &fault["library"]), (&"memory".into(), &"signals".into()));
    assert!(fixture::addresses(&program, "crashing").contains(&fault["offset"].as_u64().unwrap()));
}
