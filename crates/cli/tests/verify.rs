//! `bulkhead verify`, as a user reaches it.

mod common;

use bulkhead_abi::image::{self, HEADER_OFFSET, Image};
use common::{Site, exits, refuses};
use std::fs;
use std::io::Write;

const LIBRARY: &str = "libanswer.so.1";

#[test]
fn a_changed_image_is_rejected_with_the_rule_and_the_offset() {
    let site = Site::with_library();
    let (stdout, _) = exits(0, &mut site.bulkhead(&format!("verify --save good {LIBRARY}")));
    assert!(stdout.ends_with(" instructions, 0 traps\n"), "{stdout}");

    let good = fs::read(site.path("good")).unwrap();
    let header = Image::parse(&good).unwrap().header;
    let (fill, entry) = (header.code_bytes().end - 16, header.table_bytes().start + 8);
    let changes: [(&str, usize, &[u8]); 4] = [
        ("Opcode", fill, &[0x0f, 0x05]),
        ("Memory", fill, &[0x89, 0x07]),
        ("StackPointer", fill, &[0x5c]),
        ("TableEntry", entry, &[0xff; 4]),
    ];
    for (rule, offset, bytes) in changes {
        let mut bad = good.clone();
        bad[offset..][..bytes.len()].copy_from_slice(bytes);
        site.write("bad", bad);
        let (stdout, _) = exits(1, &mut site.bulkhead("verify bad good"));
        let verdict = format!("bad: rejected: rule {rule} is broken at offset {offset:#x}: ");
        assert!(stdout.starts_with(&verdict) && stdout.contains("\ngood: verified"), "{stdout}");
        assert!(stdout.ends_with("1 verified (0 with traps), 1 rejected, 0 not checked\n"));
    }
}

#[test]
fn an_image_cannot_hide_behind_a_library() {
    let site = Site::with_library();
    let mut both = fs::read(site.path(LIBRARY)).unwrap();
    let header = &image::build(0x1000..0x2000, 0x2000, &[], [])[HEADER_OFFSET..][..28];
    both[HEADER_OFFSET..][..header.len()].copy_from_slice(header);
    both.resize(both.len().max(0x6000), 0);
    assert!(Image::parse(&both).is_some());
    site.write("both", both);
    assert!(exits(1, &mut site.bulkhead("verify both")).0.starts_with("both: rejected: rule "));
}

#[test]
fn a_directory_gets_a_summary_and_a_tally_of_traps() {
    let site = Site::with_library();
    fs::create_dir_all(site.path("tree/deep")).unwrap();
    let source = "void f(void) { __asm__(\"wrpkru; wrpkru; xsave (%rax)\"); }";
    site.cc("tree/deep/libtraps.so", source, "-shared");
    fs::copy(site.path(LIBRARY), site.path("tree/libplain.so.1.2")).unwrap();
    // None of these is another library.
    fs::hard_link(site.path("tree/libplain.so.1.2"), site.path("tree/libplain.so.1")).unwrap();
    std::os::unix::fs::symlink(".", site.path("tree/loop.so")).unwrap();
    site.write("tree/libscript.so", "INPUT(-lz)");

    let (stdout, _) = exits(0, &mut site.bulkhead("verify --traps tree"));
    let words = stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    let summary = "2 verified (1 with traps), 0 rejected, 0 not checked \
                   files traps instruction 1 2 wrpkru 1 1 xsave";
    assert!(words.ends_with(summary) && words.contains("3 traps 0x"), "{stdout}");

    site.write("tree/libcut.so", &fs::read(site.path(LIBRARY)).unwrap()[..1000]);
    let (stdout, stderr) = exits(125, &mut site.bulkhead("verify tree"));
    assert!(stdout.contains("1 not checked") && stderr.contains("libcut.so"), "{stdout}{stderr}");
}

#[test]
fn nothing_succeeds_unchecked() {
    let site = Site::with_library();
    fs::create_dir(site.path("empty")).unwrap();
    let (_, stderr) = exits(125, &mut site.bulkhead("verify empty"));
    assert!(stderr.contains("holds no shared library"), "{stderr}");
    refuses(&mut site.bulkhead("verify nonesuch"), "No such file");
    refuses(&mut site.bulkhead("verify --save image empty"), "one image");
    refuses(&mut site.bulkhead(&format!("verify --save {LIBRARY} {LIBRARY}")), "another place");
    site.write("blank", "");
    assert!(exits(1, &mut site.bulkhead("verify blank")).0.contains("rule Header"));
}

#[test]
#[ignore = "it translates every library beside the system's glibc, which takes a minute or two"]
fn every_system_library_passes() {
    let (stdout, _) = exits(0, &mut Site::new().bulkhead("verify /usr/lib/x86_64-linux-gnu"));
    assert!(stdout.contains("/libc.so.6: verified"), "{stdout}");
    let summary = stdout.split("\n\n").nth(1).unwrap();
    assert!(summary.ends_with(" 0 rejected, 0 not checked"), "{summary}");
    writeln!(std::io::stderr(), "survey: {summary}").unwrap();
}
