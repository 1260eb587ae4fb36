use bulkhead_cache::{Cache, Damage, Entry, Error, Key, Kind};
use std::cell::RefCell;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;
use tempfile::TempDir;

const CONTENT: &[u8] = b"the content of an entry";
const NOBODY: u32 = 65534;

thread_local! {
    static REPORTS: RefCell<Vec<String>> = RefCell::default();
}

fn open(directory: &Path) -> Result<Cache, Error> {
    Cache::at(directory, |damage: &Damage| {
        REPORTS.with_borrow_mut(|all| all.push(damage.to_string()))
    })
}

fn scratch() -> TempDir {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().unwrap()
}

/// Past the test harness's capture, so that it is seen.
fn skip(reason: &str) {
    io::stderr().write_all(format!("skipped: {reason}\n").as_bytes()).unwrap();
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn content(path: &Path) -> Vec<u8> {
    Entry::open(path).unwrap().unwrap().content().to_vec()
}

fn refusal(directory: &Path) -> String {
    let message = open(directory).err().expect("the directory was accepted").to_string();
    assert!(message.contains("BULKHEAD_CACHE"), "no next step in {message}");
    message
}

#[test]
fn an_entry_is_made_once() {
    let scratch = scratch();
    let cache = open(&scratch.path().join("new/cache")).unwrap();
    let key = Key::new(Kind::Image, &[b"input"]);
    let path = cache.get_or_make(&key, || Ok::<_, Error>(CONTENT)).unwrap();
    let again = cache.get_or_make::<&[u8], Error>(&key, || panic!("it was made twice")).unwrap();
    assert_eq!((again, content(&path)), (path, CONTENT.to_vec()));
    assert_eq!(REPORTS.take(), [""; 0]);
}

#[test]
fn keys_tell_kinds_and_inputs_apart() {
    let key = Key::new(Kind::Image, &[b"ab", b"c"]);
    assert_ne!(key, Key::new(Kind::Image, &[b"a", b"bc"]));
    assert_ne!(key, Key::new(Kind::Session, &[b"ab", b"c"]));
}

#[test]
fn every_changed_byte_and_every_truncation_is_reported_and_mended() {
    let scratch = scratch();
    let cache = open(scratch.path()).unwrap();
    let path = cache.keep(Kind::StandIn, CONTENT).unwrap();
    let sound = fs::read(&path).unwrap();
    for at in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[at] ^= 1;
        for damaged in [&flipped, &sound[..at]] {
            fs::write(&path, damaged).unwrap();
            cache.keep(Kind::StandIn, CONTENT).unwrap();
            assert_eq!(fs::read(&path).unwrap(), sound);
            let reports = REPORTS.take();
            assert!(matches!(&reports[..], [one] if one.contains(path.to_str().unwrap())));
        }
    }
}

#[test]
fn a_swapped_linked_or_exposed_entry_is_damaged() {
    let scratch = scratch();
    let cache = open(scratch.path()).unwrap();
    let path = cache.keep(Kind::Runtime, CONTENT).unwrap();
    let other = cache.keep(Kind::Runtime, b"another").unwrap();
    let is_mended = |cause: &str| {
        cache.keep(Kind::Runtime, CONTENT).unwrap();
        assert!(REPORTS.take().concat().contains(cause), "{cause}");
        assert_eq!(content(&path), CONTENT);
    };
    fs::copy(&other, &path).unwrap();
    is_mended("checksum");
    chmod(&path, 0o757);
    is_mended("other users can write");
    chmod(&path, 0o600);
    is_mended("permissions");
    fs::rename(&path, &other).unwrap();
    symlink(&other, &path).unwrap();
    is_mended("symbolic link");
}

#[test]
fn racing_writers_and_readers_see_only_whole_entries() {
    let scratch = scratch();
    let big = vec![7; 1 << 20];
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let path = open(scratch.path()).unwrap().keep(Kind::Image, &big).unwrap();
                assert!(content(&path) == big && REPORTS.take().is_empty());
            });
        }
    });
    assert_eq!(scratch.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_directory_that_others_can_write_is_refused() {
    let scratch = scratch();
    let cache = scratch.path().join("cache");
    open(&cache).unwrap();
    let link = self::scratch();
    symlink(&cache, link.path().join("link")).unwrap();
    for (part, mode) in [(&*cache, 0o770), (&cache, 0o1777), (scratch.path(), 0o707)] {
        chmod(part, mode);
        for way in [&cache, &link.path().join("link")] {
            assert!(refusal(way).contains(&format!("other users can write to {part:?}")));
        }
        chmod(part, 0o700);
    }
    chmod(scratch.path(), 0o1777);
    open(&cache).unwrap();
}

#[test]
fn another_users_directory_or_entry_is_refused() {
    let scratch = scratch();
    if scratch.path().metadata().unwrap().uid() != 0 {
        return skip("only root can give a file away");
    }
    let cache = scratch.path().join("cache");
    let entry = open(&cache).unwrap().keep(Kind::Auditor, CONTENT).unwrap();
    for part in [&cache, scratch.path()] {
        chown(part, Some(NOBODY), None).unwrap();
        assert!(refusal(&cache).contains(&format!("{part:?} belongs to another user")));
        chown(part, Some(0), None).unwrap();
    }
    chown(&entry, Some(NOBODY), None).unwrap();
    assert!(Entry::open(&entry).err().unwrap().cause.contains("another user"));
}

#[test]
fn a_path_that_the_loader_would_misread_is_refused() {
    let scratch = scratch();
    let long = "x".repeat(200);
    for (name, cause) in [("a:b", "colon"), ("a b", "space"), ("$LIB", "dollar"), (&long, "longer")]
    {
        assert!(refusal(&scratch.path().join(name)).contains(cause));
    }
    fs::write(scratch.path().join("file"), "").unwrap();
    assert!(refusal(&scratch.path().join("file/cache")).contains("not a directory"));
}

#[test]
fn the_longest_path_still_fits_ld_audit() {
    let scratch = scratch();
    let room = 200 - scratch.path().canonicalize().unwrap().as_os_str().len() - 1;
    let cache = open(&scratch.path().join("x".repeat(room))).unwrap();
    assert!(cache.keep(Kind::Auditor, CONTENT).unwrap().as_os_str().len() < 255);
}

#[test]
fn a_noexec_mount_is_refused() {
    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    let shared_memory = mounts.lines().rfind(|line| line.contains(" /dev/shm "));
    if !shared_memory.is_some_and(|line| line.contains("noexec")) {
        return skip("/dev/shm is not mounted noexec here");
    }
    let scratch = TempDir::new_in("/dev/shm").unwrap();
    chmod(scratch.path(), 0o700);
    assert!(refusal(scratch.path()).contains("noexec"));
}
