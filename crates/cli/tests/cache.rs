//! The cache as the command uses it.

mod common;

use common::{NOBODY, Site, exits, is_root, refuses};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

const RUN: &str = "./bulkhead run --isolate ./libanswer.so.1 --contract answer.h --";

#[test]
fn a_warm_start_writes_nothing() {
    let site = Site::with_library();
    let changes = || {
        exits(42, &mut site.shell(&format!("{RUN} ./main")));
        let paths = site.entries("").into_iter().chain([site.path("cache")]);
        let files = paths.map(|path| path.metadata().unwrap());
        files.map(|file| (file.ino(), file.ctime(), file.ctime_nsec())).collect::<Vec<_>>()
    };
    assert_eq!(changes(), changes());
}

#[test]
fn a_damaged_entry_of_any_kind_is_reported_and_made_again() {
    let site = Site::with_library();
    let mut run = site.shell(&format!("{RUN} ./main"));
    exits(42, &mut run);
    for kind in ["image", "stand-in", "session", "runtime", "auditor", "resident", "bulkhead"] {
        let path = &site.entries(kind)[0];
        let sound = fs::read(path).unwrap();
        let mut damaged = sound.clone();
        damaged[sound.len() / 2] ^= 1;
        fs::write(path, damaged).unwrap();
        let (_, stderr) = exits(42, &mut run);
        assert!(stderr.contains(&format!("{path:?} is damaged: its checksum")), "{stderr}");
        assert!(stderr.lines().count() == 1 && fs::read(path).unwrap() == sound, "{kind}");
    }
}

#[test]
fn a_session_that_is_lost_under_a_running_program_stops_its_children() {
    let site = Site::with_library();
    for (harm, cause) in [("echo x >", "is damaged"), ("rm", "is gone")] {
        let script = format!("{RUN} sh -c '{harm} $BULKHEAD_SESSION; ./main'");
        refuses(&mut site.shell(&script), cause);
    }
}

#[test]
fn a_write_that_fails_leaves_no_part_behind() {
    let site = Site::with_library();
    // Too little for glibc's image.
    let script = format!("trap '' XFSZ; ulimit -f 2000; {RUN} ./main");
    refuses(&mut site.shell(&script), "cannot write to the cache");
    assert!(site.entries(".").is_empty());
    assert_eq!(exits(42, &mut site.shell(&format!("{RUN} ./main"))).1, "");
}

#[test]
fn a_child_under_another_user_reads_roots_cache_and_fills_its_own() {
    if !is_root() {
        return;
    }
    let site = Site::with_library();
    site.tool("install", &["-d", "-m1777", "temporary"]);
    let switch = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups");
    let start = |before: &str| {
        let mut run = site.shell(&format!("umask 077; {RUN} sh -c '{before} {switch} ./main'"));
        run.env("HOME", site.path("")).env("TMPDIR", site.path("temporary"));
        assert_eq!(exits(42, &mut run).1, "");
        site.path(&format!("temporary/bulkhead-{NOBODY}")).read_dir().map_or(0, Iterator::count)
    };
    assert_eq!(start(""), 0);
    // The file's identity changes, so its stand-in does, but not its image.
    assert_eq!(start("touch libanswer.so.1;"), 1);
}

#[test]
fn the_default_directory_follows_the_environment() {
    let site = Site::with_library();
    site.tool("install", &["-d", "-m1777", "open"]);
    common::chmod(&site.path("answer.h"), 0o644);
    let [xdg, home, temporary] = ["open/xdg", "open/home", "open"].map(|name| site.path(name));
    let own = rustix::process::geteuid();
    let user = if own.is_root() { NOBODY } else { own.as_raw() };
    for (xdg_value, home_value, expected) in [
        (&*xdg, &*home, xdg.join("bulkhead")),
        ("relative".as_ref(), &home, home.join(".cache/bulkhead")),
        ("".as_ref(), "/dev/null".as_ref(), temporary.join(format!("bulkhead-{user}"))),
    ] {
        let mut run = site.shell(&format!("{RUN} ./main"));
        run.uid(user).env_remove("BULKHEAD_CACHE").env("TMPDIR", &temporary);
        exits(42, run.env("XDG_CACHE_HOME", xdg_value).env("HOME", home_value));
        assert_eq!(expected.metadata().unwrap().mode() & 0o777, 0o700);
    }
}
