//! Runs the files in `tests/cases`. A line there holds `ok` or the rule that must reject the code,
//! then the code. Each paragraph has accepted code, and rejected code that is nearly the same.

mod support;

use support::{assemble, image, verdict};

fn run(cases: &str) {
    let mut failures = Vec::new();
    for paragraph in cases.split("\n\n") {
        let lines = paragraph.lines().filter(|line| !line.starts_with('#'));
        let cases: Vec<_> = lines.map(|line| line.split_once(' ').unwrap()).collect();
        assert!(cases.iter().any(|(expected, _)| *expected == "ok"), "no twin in {paragraph}");
        for (expected, source) in cases {
            let code = assemble(source);
            assert!(!code.is_empty(), "{source}");
            let plain = image(&code, &[0]);
            let mut outlined = plain.clone();
            bulkhead_verify::add_outline(&mut outlined);
            // This outline says that each instruction is like the one before it.
            let misled = [plain.clone(), vec![0; 2 * plain.len()]].concat();
            assert_eq!([verdict(&outlined), verdict(&misled)], [verdict(&plain); 2], "{source}");
            let found = match verdict(&plain) {
                Ok(()) => "ok".to_owned(),
                Err((rule, _)) => format!("{rule:?}"),
            };
            if found != expected {
                failures.push(format!("{}: {found}, not {expected}", source.trim()));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

macro_rules! cases {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            run(include_str!(concat!("cases/", stringify!($name), ".txt")));
        }
    )*};
}

cases!(branches, memory, opcodes, prefixes, repeats, slots, stack, strings);
