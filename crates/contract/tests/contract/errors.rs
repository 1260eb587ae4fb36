use crate::PRELUDE;
use bulkhead_contract::{compile, load};

#[track_caller]
fn assert_refused_at(text: &str, line: usize, message: &str) {
    let Err(error) = compile(text, "test.contract") else { panic!("accepted: {text}") };
    let report = error.to_string();
    let mut prose = report.lines().filter(|it| it.starts_with("error") || it.contains("= help"));
    assert!(prose.any(|it| it.contains(message)), "expected {message}\n{report}");
    assert!(report.contains(&format!("test.contract:{line}:")), "expected line {line}\n{report}");
}

#[track_caller]
fn assert_refused(line: &str, message: &str) {
    let text = format!("{PRELUDE}{line}\nint after(void);\n");
    assert_refused_at(&text, PRELUDE.lines().count() + 1, message);
}

#[test]
fn each_mistake_is_named_at_its_line() {
    let cases = include_str!("errors.txt").lines();
    for case in cases.filter(|line| !line.is_empty() && !line.starts_with("//")) {
        let (line, message) = case.split_once(" ==> ").unwrap();
        assert_refused(line, message);
    }
}

#[test]
fn the_library_comes_first() {
    assert_refused_at("", 1, "expected `library`");
    assert_refused_at("\nint f(void);", 2, "expected `library`");
    assert_refused_at("library libz;", 1, "in quotes");
    assert_refused_at("library \"/lib/libz.so\";", 1, "not a SONAME");
    assert_refused_at("library \"libz.so.1;\n", 1, "never ends");
    assert_refused_at("\u{feff}library \"a\";\r\n\r\nint f(int *p);\r\n", 3, "needs an attribute");
}

#[test]
fn a_mistake_in_a_using_name_shows_both_lines() {
    let text =
        "library \"a\";\nusing short_of = [[ensures(result < n)]];\nint f(int m) [[short_of]];";
    let report = compile(text, "test.contract").unwrap_err().to_string();
    for part in ["test.contract:2:37", "`n` is not known", "int f(int m)", "used here"] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn limits_are_enforced() {
    let many = |count, item: fn(usize) -> String| (0..count).map(item).collect::<String>();
    let ensures = |condition: String| format!("int f(int a) [[ensures({condition})]];");
    let doubling = many(20, |n| format!("using u{} = [[u{n}, u{n}]];", n + 1));
    let wide = format!("using w = [[{}]];", "ensures(result + result + result > 0),".repeat(64));
    for (line, message) in [
        (format!("void f({});", "int,".repeat(17)), "too many parameters"),
        (format!("struct T {{ {} }};", many(33, |n| format!("int a{n};"))), "too many fields"),
        (format!("void f(int {}p);", "*".repeat(300)), "levels of pointer"),
        (format!("void f({});", "void (*g)(".repeat(50_000)), "nested function pointers"),
        (format!("int {}(void);", "f".repeat(256)), "characters in one word"),
        (format!("int f(void) [[ensures({})]];", "1,".repeat(17)), "too many arguments"),
        (ensures("(".repeat(50_000)), "levels in one expression"),
        (ensures("!".repeat(50_000)), "levels in one expression"),
        (ensures("a ? a : ".repeat(50_000)), "levels in one expression"),
        (ensures("a + ".repeat(40) + "a"), "levels in one expression"),
        (ensures("a + ".repeat(50_000)), "terms in one expression"),
        (ensures("a % ".repeat(20) + "a"), "terms in one expression"),
        (format!("using u0 = [[on_fault]]; {doubling}"), "too many attributes"),
        (wide + &many(4000, |n| format!("int f{n}() [[w]];")), "tokens in attributes"),
        (many(65_536, |n| format!("int f{n}();")), "too many functions"),
        (many(65_536, |n| format!("struct T{n} {{ int a; }};")), "too many structs"),
        (many(9000, |n| format!("int f{n}(int a) [[ensures(a%a%a%a%a%a)]];")), "in the contract"),
    ] {
        assert_refused(&line, message);
    }
}

#[test]
fn a_file_that_cannot_be_read_names_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("test.contract");
    assert!(load(&path).unwrap_err().to_string().contains("No such file"));
    for (bytes, cause) in [(vec![b' '; (4 << 20) + 1], "larger than 4 MiB"), (vec![0xff], "utf-8")]
    {
        std::fs::write(&path, bytes).unwrap();
        let report = load(&path).unwrap_err().to_string();
        assert!(report.contains(cause) && report.contains("test.contract"), "{report}");
    }
}
