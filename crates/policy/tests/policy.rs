use bulkhead_abi::plan::Limits;
use bulkhead_policy::{Error, Policy, load};
use std::path::Path;
use std::time::Duration;

const HEAD: &str = "[compartment.gzip]\nlibraries = [\"libz\"]\n";
const FULL: &str = r#"# Two compartments.
[compartment.zip]
libraries = ["libz", "./vendor/libfoo.so.1", "/opt/libbar.so"]
contracts = ["foo.contract"]
backend   = "inline"
scope     = "process"
memory    = "256 MiB"
deadline  = "500ms"
read      = []
write     = []

[compartment.images]
libraries = ["png16"]
"#;

fn load_in(directory: &Path, text: impl AsRef<[u8]>) -> Result<Policy, Error> {
    let path = directory.join("policy.toml");
    std::fs::write(&path, text).unwrap();
    load(&path)
}

fn parse(text: impl AsRef<[u8]>) -> Result<Policy, Error> {
    load_in(tempfile::tempdir().unwrap().path(), text)
}

fn limits(line: &str) -> Limits {
    parse(format!("{HEAD}{line}")).unwrap().compartments[0].limits
}

#[track_caller]
fn assert_refused(text: &str, line: usize, message: &str) {
    let report = parse(text).expect_err(text).to_string();
    assert!(report.lines().next().unwrap().contains(message), "{message}\n{report}");
    assert!(report.contains(&format!("policy.toml:{line}:")), "line {line}\n{report}");
    assert!(report.contains("help: "), "{report}");
}

#[test]
fn reads_every_key_and_resolves_paths_beside_the_policy() {
    let directory = tempfile::tempdir().unwrap();
    let policy = load_in(directory.path(), FULL).unwrap();
    let [zip, images] = &policy.compartments[..] else { panic!("{policy:?}") };
    assert_eq!([&zip.name, &images.name], ["zip", "images"]);
    let vendored = directory.path().join("vendor/libfoo.so.1");
    let libraries: Vec<_> = zip.libraries.iter().map(|library| library.value.as_str()).collect();
    assert_eq!(libraries, ["libz", vendored.to_str().unwrap(), "/opt/libbar.so"]);
    assert_eq!(zip.contracts[0].value, directory.path().join("foo.contract"));
    let deadline = Some(Duration::from_millis(500));
    assert_eq!(zip.limits, Limits { memory: Some(256 << 20), deadline });
    assert_eq!(images.limits, Limits::default());

    let report = images.libraries[0].error("no such library\ninstall it").to_string();
    for part in ["error: no such", "policy.toml:13:14", "[\"png16\"]", "help: install it"] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let clean = load_in(directory.path(), FULL).unwrap();
    for text in [
        FULL.replace('\n', "\r\n"),
        format!("\u{feff}{FULL}"),
        FULL.replace('\n', " \t\n\n"),
        FULL.replace("memory", "Memory").replace("inline", "INLINE"),
        FULL.replace("[compartment", "[Compartment"),
        FULL.replace("\"libz\"", "' libz '"),
    ] {
        assert_eq!(load_in(directory.path(), &text).unwrap(), clean, "{text}");
    }
}

#[test]
fn units_have_many_spellings() {
    for text in ["256MB", "256 MiB", "256m", "256 mib", "0.25 GB", "262144k", "256\u{a0}Mi"] {
        assert_eq!(limits(&format!("memory = '{text}'")).memory, Some(256 << 20), "{text}");
    }
    assert_eq!(limits("memory = 4_194_304").memory, Some(4 << 20));
    assert_eq!(limits("memory = '4G'").memory, Some(4 << 30));
    for (text, ms) in [("500ms", 500), ("0.5s", 500), ("500 MS", 500), ("2 min", 120_000)] {
        let deadline = limits(&format!("deadline = '{text}'")).deadline;
        assert_eq!(deadline, Some(Duration::from_millis(ms)), "{text}");
    }
}

#[test]
fn a_bad_setting_is_shown_at_its_line() {
    for (line, message) in [
        ("memroy = '1G'", "unknown key `memroy`"),
        ("memory = 256", "256 bytes is not within"),
        ("memory = '4095k'", "not within 4 MiB to 4 GiB"),
        ("memory = '4097m'", "not within 4 MiB to 4 GiB"),
        ("memory = '-8m'", "not within 4 MiB to 4 GiB"),
        ("memory = '1,5 GB'", "comma in `1,5 GB` is ambiguous"),
        ("memory = '8 pages'", "not a unit of memory"),
        ("memory = 'lots'", "not a number and a unit"),
        ("memory = true", "found boolean"),
        ("memory = 256MB", "string values must be quoted"),
        ("deadline = 500", "ambiguous"),
        ("deadline = 0.5", "ambiguous"),
        ("deadline = '500'", "ambiguous"),
        ("deadline = '500m'", "ambiguous"),
        ("deadline = '0s'", "not within 1 ms to 24 h"),
        ("deadline = '25h'", "not within 1 ms to 24 h"),
        ("deadline = '1 week'", "not a unit of time"),
        ("backend = 'process'", "not available in this version"),
        ("backend = 'vault'", "not available in this version"),
        ("backend = 'fast'", "unknown backend"),
        ("scope = 'thread'", "not available in this version"),
        ("scope = 'object'", "not available in this version"),
        ("read = ['/etc']", "not available in this version"),
        ("write = ['/tmp']", "not available in this version"),
        ("contracts = 'a.contract'", "expected a list"),
        ("contracts = [1]", "expected text"),
        ("contracts = ['']", "empty"),
        ("contracts = [\"a\\u0000\"]", "control character"),
        ("libraries = ['png']", "duplicate key"),
        ("Libraries = ['png']", "appears twice"),
    ] {
        assert_refused(&format!("{HEAD}{line}\n"), 3, message);
    }
}

#[test]
fn a_bad_outline_is_shown_at_its_line() {
    for (text, line, message) in [
        ("", 1, "no compartment"),
        ("# later\n[compartment]\n", 1, "no compartment"),
        ("\n[compartments.a]\n", 2, "unknown key `compartments`"),
        ("[compartment]\nlibraries = ['z']", 2, "a compartment with a name"),
        ("[[compartment]]\nlibraries = ['z']", 1, "a compartment with a name"),
        ("\n[compartment.a]\nmemory = '1g'", 2, "has no library"),
        ("[compartment.'../a']\nlibraries = ['z']", 1, "cannot name a compartment"),
        ("[compartment.a]\nlibraries = []", 2, "list of libraries is empty"),
        ("[compartment.a]\nlibraries = ['z',\n'libz']", 3, "listed twice"),
        ("[compartment.a]\nlibraries = ['./a/z.so',\n'a//z.so']", 3, "listed twice"),
        ("[compartment.a]\nlibraries = ['z']\n[compartment.b]\nlibraries = ['z']", 4, "twice"),
    ] {
        assert_refused(text, line, message);
    }
    assert_refused(&format!("a = {}", "[".repeat(100_000)), 1, "recurs");
}

#[test]
fn a_file_that_cannot_be_read_names_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    for (result, cause) in [
        (load(&directory.path().join("absent.toml")), "No such file"),
        (load(directory.path()), "Is a directory"),
        (parse(vec![b'\n'; (1 << 20) + 1]), "larger than 1 MiB"),
        (parse(b"\xff\xfe[\0"), "invalid utf-8"),
    ] {
        let report = result.unwrap_err().to_string();
        assert!(report.contains(cause), "{report}");
    }
}

#[test]
fn mutated_policies_give_a_policy_or_a_printable_report() {
    let directory = tempfile::tempdir().unwrap();
    let mut random = bulkhead_seeded::random(0);
    let noise: Vec<char> =
        "[]{}\"'=.,#\\\n\r\t 09e-_\0\x1b\u{9b}é漢\u{301}\u{feff}".chars().collect();
    let mut accepted = 0;
    for _ in 0..bulkhead_seeded::rounds(4000) {
        let mut text: Vec<char> = FULL.chars().collect();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=text.len());
            let end = text.len().min(start + random.usize(..6));
            let count = if random.u8(..20) == 0 { 200 } else { random.usize(..3) };
            text.splice(start..end, (0..count).map(|_| noise[random.usize(..noise.len())]));
        }
        match load_in(directory.path(), String::from_iter(text)) {
            Ok(policy) => {
                assert!(policy.compartments.iter().all(|each| !each.libraries.is_empty()));
                accepted += 1;
            }
            Err(error) => {
                let report = error.to_string();
                assert!(!report.contains(|c: char| c.is_control() && c != '\n'), "{report:?}");
            }
        }
    }
    assert!(accepted > 100, "only {accepted} mutants were accepted");
}

#[test]
fn no_number_gives_a_limit_out_of_range() {
    let directory = tempfile::tempdir().unwrap();
    let mut random = bulkhead_seeded::random(1);
    let digits =
        ["0", "1", "4", "99", "4294967296", "18446744073709551616", ".", "-", "+", "e", " "];
    let units = ["", "b", "MiB", "g", "us", "µs", "ms", "s", "h", "inf", "NaN", "İ"];
    let mut accepted = 0;
    for _ in 0..bulkhead_seeded::rounds(4000) {
        let number: String =
            (0..random.usize(..4)).map(|_| random.choice(digits).unwrap()).collect();
        let (key, unit) =
            (random.choice(["memory", "deadline"]).unwrap(), random.choice(units).unwrap());
        let quote = random.choice(["\"", "\"", ""]).unwrap();
        let line = format!("{key} = {quote}{number}{unit}{quote}");
        if let Ok(policy) = load_in(directory.path(), format!("{HEAD}{line}")) {
            let Limits { memory, deadline } = policy.compartments[0].limits;
            let times = Duration::from_millis(1)..=Duration::from_hours(24);
            let is_in_range = memory.is_some_and(|bytes| (4 << 20..=4 << 30).contains(&bytes))
                || deadline.is_some_and(|time| times.contains(&time));
            assert!(is_in_range, "{line}");
            accepted += 1;
        }
    }
    assert!(accepted > 50, "only {accepted} limits were accepted");
}
