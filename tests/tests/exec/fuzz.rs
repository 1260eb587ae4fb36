//! Random system calls from inside a window.

use crate::{Canaries, Witness, c_program};
use bulkhead_tests::{Run, is_root};
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

const CALLS: &str = "50000";

#[test]
fn fuzz_brokered_calls() {
    let run = Run::native();
    let tool = |arguments: &[&str]| _ = run.output(arguments[0], &arguments[1..]).success();
    let parts = [bulkhead_tests::bulkhead(), c_program("gcc", "fuzz.c", &[])];
    tool(&["cp", parts[0].to_str().unwrap(), parts[1].to_str().unwrap(), "."]);
    let canaries = Canaries::new(&run.path(""));
    // Should a call get through, it is made by a user who owns nothing else.
    let user = is_root().then(|| 2_000_000 + std::process::id());
    let demote = |command: &mut Command| _ = user.map(|user| command.uid(user).gid(user));
    let give = |path| _ = user.map(|user| tool(&["chown", "-R", &format!("{user}:{user}"), path]));
    give(".");
    let (before, mut witness) = (canaries.state(), Witness::new(demote));

    for round in 0..bulkhead_seeded::rounds(8) {
        fs::create_dir_all(run.path("writable")).unwrap();
        give("writable");
        let seed = bulkhead_seeded::random(round).u64(..).to_string();
        let mut command = run.command("./bulkhead");
        command.args(["exec", "--log", "log.jsonl"]).args(Canaries::GRANTS);
        command.args(["./fuzz", &seed, CALLS, &witness.id()]).env("BULKHEAD_CACHE", "cache");
        command.env_remove("LD_LIBRARY_PATH");
        demote(&mut command);
        let outcome = run.finish(&mut command);
        assert_eq!(outcome.code(), Some(0), "seed {seed}: {outcome}");
        assert!(outcome.log.events("denied").len() > 100);
        assert_eq!(canaries.state(), before, "seed {seed}");
        assert!(witness.is_alive());

        // The grant itself may be gone, or be a link by now.
        if run.path("writable").symlink_metadata().is_ok_and(|status| status.is_dir()) {
            tool(&["chmod", "-R", "u+rwX", "writable"]);
        }
        tool(&["rm", "-rf", "writable"]);
        let mut names: Vec<_> =
            run.path("").read_dir().unwrap().map(|it| it.unwrap().file_name()).collect();
        names.sort();
        let expected =
            ["bulkhead", "cache", "fuzz", "readable", "readable-not", "secret", "stderr", "stdout"];
        assert_eq!(names, expected, "seed {seed}");
    }
}
