//! What `run` hands to the program. The runtime is a mock, so these test the command alone.

mod common;

use bulkhead_abi::plan::Plan;
use bulkhead_abi::session::Session;
use common::{Site, exits};
use std::fs;
use std::time::Duration;

const SEAL: &str = "run --isolate answer --contract answer.h";

fn session(site: &Site) -> Session {
    postcard::from_bytes(&fs::read(&site.entries("session")[0]).unwrap()).unwrap()
}

/// The plan that a stand-in gives a runtime.
fn plan(site: &Site, soname: &str, path: &str) -> Plan {
    let session = &site.entries("session")[0];
    let line = format!("stand-in {} {soname} {path}", session.display());
    let (stand_in, _) = exits(0, &mut site.bulkhead(&line));
    site.tool("objcopy", &["-Obinary", "-j.data", &stand_in, "descriptor"]);
    postcard::from_bytes(&fs::read(site.path("descriptor")).unwrap()[16..]).unwrap()
}

#[test]
fn every_spelling_of_a_library_gets_its_stand_in() {
    let site = Site::with_library();
    exits(1, &mut site.command("./main"));
    for name in ["answer", "libanswer", "libanswer.so", "libanswer.so.1", "./libanswer.so.1"] {
        let line = format!("run --isolate {name} --isolate answer --contract answer.h ./main");
        assert_eq!(exits(42, &mut site.bulkhead(&line)).1, "");
    }
    assert_eq!(site.entries("stand-in").len(), 1);
    assert_eq!(session(&site).compartments[0].name, "libanswer");
}

#[test]
fn a_library_that_only_a_child_loads_is_found_on_the_search_path() {
    let site = Site::with_library();
    exits(42, site.bulkhead(&format!("{SEAL} -- env ./main")).env("LD_LIBRARY_PATH", "."));
}

#[test]
fn a_path_that_the_loader_would_not_choose_is_pointed_out() {
    let site = Site::with_library();
    fs::copy(site.path("libanswer.so.1"), site.path("copy.so")).unwrap();
    let (_, stderr) =
        exits(42, &mut site.bulkhead("run --isolate ./copy.so --contract answer.h ./main"));
    assert!(stderr.contains("sealed in place of \"./copy.so\""), "{stderr}");
}

#[test]
fn a_missing_dependency_gets_one_message() {
    let site = Site::with_library();
    site.library("libgone.so.1", "int gone(void) { return 1; }", "");
    site.library(
        "libanswer.so.1",
        "int gone(void); int answer(void) { return gone(); }",
        "libgone.so.1",
    );
    std::fs::remove_file(site.path("libgone.so.1")).unwrap();
    let (_, stderr) =
        exits(bulkhead_abi::REFUSED, &mut site.bulkhead(&format!("{SEAL} -- ./main")));
    assert!(stderr.contains("\"libgone.so.1\", which was not found"), "{stderr}");
    assert_eq!(stderr.matches("bulkhead: ").count(), 1, "{stderr}");
}

#[test]
fn another_auditor_cannot_bring_the_real_library_back() {
    let site = Site::with_library();
    let auditor = r#"
        #include <string.h>
        unsigned la_version(unsigned version) { return version; }
        const char *la_objsearch(const char *name) {
            return strstr(name, "/stand-in-") ? "./libanswer.so.1" : name;
        }"#;
    site.cc("other.so", auditor, "-shared");
    let mut command = site.bulkhead(&format!("{SEAL} -- ./main"));
    let (_, stderr) = exits(bulkhead_abi::REFUSED, command.env("LD_AUDIT", site.path("other.so")));
    assert!(stderr.contains("mapped the real library"), "{stderr}");
}

#[test]
fn a_given_contract_overrides_the_bundled_one() {
    let site = Site::new();
    site.write("z.h", "library \"libz.so.1\";\nint only(void);\n");
    exits(0, &mut site.bulkhead("run --isolate z --contract z.h -- true"));
    assert_eq!(session(&site).compartments[0].libraries[0].contract.functions.len(), 1);
}

#[test]
fn a_plan_lists_each_file_once_and_takes_the_policys_limits() {
    let site = Site::with_library();
    site.library("libbase.so", "", "");
    site.library("libtop.so", "void top(void) {}", "libanswer.so.1 libbase.so -Wl,-rpath,$ORIGIN");
    site.write("top.h", "library \"libtop.so\";\nvoid top(void);\n");
    let policy = "[compartment.both]\nlibraries = ['answer', './libtop.so']\n\
                  contracts = ['answer.h', 'top.h']\ndeadline = '2s'\n";
    site.write("policy.toml", policy);
    exits(42, &mut site.bulkhead("run --isolate answer --policy policy.toml -- ./main"));
    assert_eq!(session(&site).compartments.len(), 1);

    for order in [["libanswer.so.1", "libtop.so"], ["libtop.so", "libanswer.so.1"]] {
        let plan = plan(&site, order[0], order[0]);
        let names = |files: &[bulkhead_abi::plan::File]| -> Vec<String> {
            files.iter().map(|file| file.name.clone()).collect()
        };
        let mut dependencies = names(&plan.dependencies);
        dependencies.sort();
        assert_eq!(names(&plan.libraries), order);
        assert_eq!(dependencies, ["libbase.so", "libc.so.6"]);
        assert_eq!(plan.loader.name, "ld-linux-x86-64.so.2");
        assert_eq!(plan.contract.library, order[0]);
        assert_eq!(plan.compartment, "both");
        assert_eq!(plan.limits.deadline, Some(Duration::from_secs(2)));
    }
}

#[test]
fn the_program_keeps_the_pid_signals_and_closed_streams() {
    let site = Site::new();
    let source = r#"
        #include <fcntl.h>
        #include <signal.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(int count, char **args) {
            sigset_t mask;
            sigprocmask(SIG_BLOCK, NULL, &mask);
            printf("%s %d ", args[0], atoi(args[1]) == getpid());
            for (int n = 1; n < 32; n++) {
                struct sigaction action;
                sigaction(n, NULL, &action);
                printf("%d%d%d ", action.sa_handler == SIG_IGN, sigismember(&mask, n), fcntl(n - 1, F_GETFD));
            }
        }"#;
    site.cc("state", source, "");
    for setting in ["--default-signal", "--ignore-signal=PIPE,CHLD --block-signal=USR1"] {
        let state = |prefix| {
            let line = format!("exec env {setting} {prefix} ./state $$ <&- 2>&-");
            exits(0, &mut site.shell(&line)).0
        };
        assert!(state("").starts_with("./state 1 "));
        assert_eq!(state("./bulkhead run --isolate z --log log --"), state(""));
    }
}
