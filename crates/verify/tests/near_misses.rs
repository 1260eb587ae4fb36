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
            let found = match verdict(&image(&code, &[0])) {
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
