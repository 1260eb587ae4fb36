//! Each refusal names its cause and a next step, and the program never starts.

mod common;

use common::{NOBODY, Site, chmod, exits, fails, is_root, refuses};
use std::fs;

const SEAL: &str = "run --isolate answer --contract answer.h";
const MAIN: &str = "int main(void) { return 0; }";

#[test]
fn mistakes_on_the_command_line() {
    let site = Site::with_library();
    site.write("other.h", "library \"libanswer.so.1\";\nint other(void);\n");
    site.write("broken.h", "library \"libanswer.so.1\";\nint answer(nonsense x);\n");
    for (options, cause) in [
        ("", "nothing to isolate"),
        ("--isolate nonesuch", "unknown library \"nonesuch\""),
        ("--isolate ./nonesuch.so", "No such file"),
        ("--isolate ./answer.h", "not an ELF file"),
        ("--isolate ./main", "is a program"),
        ("--isolate answer", "no contract for \"libanswer.so.1\""),
        ("--isolate c", "part of glibc"),
        ("--isolate /lib64/ld-linux-x86-64.so.2", "part of glibc"),
        ("--isolate z --contract answer.h", "which is not isolated"),
        ("--isolate answer --contract answer.h --contract other.h", "both contracts"),
        ("--isolate answer --contract broken.h", "broken.h:2"),
        ("--isolate answer --contract nonesuch.h", "nonesuch.h"),
        ("--isolate answer --contract answer.h --log nonesuch/log", "cannot write the log"),
        ("--policy nonesuch.toml", "nonesuch.toml"),
        ("--isolated z", "--isolated"),
    ] {
        refuses(&mut site.bulkhead(&format!("run {options} -- ./main")), cause);
    }
    refuses(&mut site.bulkhead("run --isolate z"), "PROGRAM");
    refuses(
        &mut site.bulkhead("run --isolate z /lib64/ld-linux-x86-64.so.2 ./main"),
        "the loader,",
    );
    refuses(site.bulkhead(&format!("{SEAL} ./main")).env("BULKHEAD_SESSION", "x"), "another");
}

#[test]
fn a_policys_mistakes_are_shown_at_their_line() {
    let site = Site::with_library();
    for (lines, place, cause) in [
        ("libraries = ['nonesuch']", 2, "unknown library"),
        ("libraries = ['answer']", 2, "no contract"),
        ("libraries = ['z']\ncontracts = ['answer.h']", 3, "not in this compartment"),
        ("libraries = ['z']\ncontracts = ['nonesuch.h']", 3, "cannot read"),
        ("libraries = ['z']\n[compartment.b]\nlibraries = ['libz.so.1']", 4, "already in"),
    ] {
        site.write("policy.toml", format!("[compartment.a]\n{lines}\n"));
        let mut command = site.bulkhead("run --policy policy.toml -- ./main");
        refuses(&mut command, cause);
        refuses(&mut command, &format!("policy.toml:{place}:"));
    }
}

#[test]
fn a_contract_does_not_make_up_for_a_missing_library() {
    let site = Site::with_library();
    refuses(&mut site.bulkhead(&format!("{SEAL} -- true")), "unknown library");
}

#[test]
fn an_ambiguous_name_lists_the_choices() {
    let site = Site::new();
    site.library("libtwo.so.1", "void f(void) {}", "");
    site.library("libtwo.so.2", "void f(void) {}", "");
    let mut command = site.bulkhead("run --isolate two -- true");
    refuses(command.env("LD_LIBRARY_PATH", "."), r#"["libtwo.so.1", "libtwo.so.2"]"#);
}

#[test]
fn damaged_and_incomplete_libraries() {
    let site = Site::with_library();
    let mut command = site.bulkhead(&format!("{SEAL} -- ./main"));
    site.library("libgone.so", "", "");
    site.library("libanswer.so.1", "int answer(void) { return 1; }", "libgone.so");
    refuses(&mut command, "needs \"libgone.so\"");
    site.write("libanswer.so.1", &fs::read(site.path("libanswer.so.1")).unwrap()[..2000]);
    refuses(&mut command, "libanswer.so.1\" is a damaged ELF file");
}

#[test]
fn a_librarys_name_stays_text() {
    let site = Site::new();
    for soname in ["lib\x1b[2J.so", "liba:libb.so"] {
        site.cc("odd.so", "void f(void) {}", &format!("-shared -Wl,-soname,{soname}"));
        let (_, stderr) = exits(125, &mut site.bulkhead("run --isolate ./odd.so -- true"));
        assert!(stderr.contains("plain SONAME") && !stderr.contains('\x1b'), "{stderr}");
    }
}

#[test]
fn programs_that_the_loader_would_not_protect() {
    let site = Site::new();
    site.cc("static", MAIN, "-static");
    site.cc("static-pie", MAIN, "-static-pie");
    site.cc("musl", MAIN, "-Wl,-dynamic-linker,/lib/ld-musl-x86_64.so.1");
    for (name, mode) in [("setuid", 0o4755), ("setgid", 0o2755)] {
        site.cc(name, MAIN, "");
        chmod(&site.path(name), mode);
    }
    let mut bytes = fs::read(site.path("setuid")).unwrap();
    site.executable("cut", &bytes[..2000]);
    bytes[18] = 183;
    site.executable("arm", &bytes);
    bytes[4] = 1;
    site.executable("narrow", &bytes);
    for (program, cause) in [
        ("static", "statically linked"),
        ("static-pie", "statically linked"),
        ("musl", "only glibc's"),
        ("setuid", "is setuid"),
        ("setgid", "is setgid"),
        ("cut", "damaged ELF"),
        ("arm", "only x86-64"),
        ("narrow", "only x86-64"),
    ] {
        refuses(&mut site.bulkhead(&format!("run --isolate z -- ./{program}")), cause);
        site.executable("script", format!("#! ./{program} -x\n"));
        refuses(site.bulkhead("run --isolate z -- script").env("PATH", "/nonesuch:"), cause);
    }
}

#[test]
fn capabilities_and_unequal_ids() {
    if !is_root() {
        return;
    }
    let site = Site::new();
    site.cc("capable", MAIN, "");
    // Revision 2 of the format, with no capability in it.
    let capabilities = [0x0200_0000u32, 0, 0, 0, 0].map(u32::to_le_bytes);
    let (path, flags) = (site.path("capable"), rustix::fs::XattrFlags::empty());
    rustix::fs::setxattr(path, "security.capability", capabilities.as_flattened(), flags).unwrap();
    refuses(&mut site.bulkhead("run --isolate z -- ./capable"), "file capabilities");
    for id in ["euid", "egid"] {
        let line = format!("setpriv --{id} {NOBODY} --keep-groups ./bulkhead run --isolate z true");
        refuses(&mut site.shell(&line), "ids differ");
    }
}

#[test]
fn programs_that_cannot_start_get_the_shells_statuses() {
    let site = Site::new();
    site.write("plain", "#!/bin/sh\n");
    site.executable("text", "echo started\n");
    site.executable("orphan", "#!/nonesuch\n");
    site.executable("windows", "#!/bin/sh\r\n");
    site.executable("loop", "#!./loop\n");
    for (program, status, cause) in [
        ("nonesuch", 127, "not found in PATH"),
        ("./nonesuch", 127, "No such file"),
        ("./orphan", 127, "the interpreter of"),
        ("./windows", 127, "carriage return"),
        ("plain", 126, "Permission denied"),
        ("/", 126, "not a regular file"),
        ("./text", 126, "does not begin with #!"),
        ("./loop", 126, "more than 5 scripts"),
    ] {
        for command in ["run --isolate z", "exec"] {
            fails(
                status,
                site.bulkhead(&format!("{command} -- {program}")).env("PATH", "."),
                cause,
            );
        }
    }
}

#[test]
fn a_machine_or_installation_that_falls_short() {
    let site = Site::with_library();
    let run = format!("./bulkhead {SEAL} -- ./main");
    refuses(&mut site.shell(&format!("ulimit -v 1000000; exec {run}")), "address space");
    site.write("libbulkhead.so", "");
    refuses(&mut site.shell(&run), "libbulkhead.so\" is not an ELF file");
    fs::remove_file(site.path("libbulkhead.so")).unwrap();
    refuses(&mut site.shell(&run), "libbulkhead.so is neither");
}

#[test]
fn exec_grants_no_way_into_the_cache() {
    let site = Site::new();
    std::os::unix::fs::symlink("cache", site.path("link")).unwrap();
    for grant in ["/", ".", "cache", "link", "cache/new"] {
        refuses(&mut site.bulkhead(&format!("exec --write {grant} -- true")), "change the cache");
    }
}
