//! Each crate uses only the crates that `ARCHITECTURE.md` allows it.

use std::fs;
use std::path::Path;

#[test]
fn crates_depend_only_on_what_the_map_allows() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let map = fs::read_to_string(root.join("ARCHITECTURE.md")).unwrap();
    for folder in fs::read_dir(root.join("crates")).unwrap().map(Result::unwrap) {
        let name = folder.file_name().into_string().unwrap();
        let row = map.lines().find(|line| line.starts_with(&format!("| `{name}` |")));
        let allowed = row.expect("every crate has a row").split('|').nth(4).unwrap().trim();
        let manifest = fs::read_to_string(folder.path().join("Cargo.toml")).unwrap();
        let section = manifest.lines().skip_while(|line| *line != "[dependencies]").skip(1);
        for line in section.take_while(|line| !line.starts_with('[')) {
            let Some(used) = line.strip_prefix("bulkhead-") else { continue };
            let used = used.split(['.', ' ']).next().unwrap();
            let is_allowed = match allowed.strip_prefix("all but ") {
                Some(forbidden) => used != forbidden,
                None => allowed.split(", ").any(|other| other == used),
            };
            assert!(is_allowed, "{name} uses {used}, but may use only: {allowed}");
        }
    }
}
