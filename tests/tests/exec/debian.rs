//! Debian's own programs, compared with their native runs.

use crate::Pair;
use bulkhead_tests::Run;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

const PYTHON: &str = "/usr/bin/python3";
const PYTHONS_FILES: [&str; 2] = ["--read", "/usr/lib/python3.11"];

/// With `granted/text`, which is long enough for programs to start their threads.
fn with_text(options: &[&str]) -> Pair {
    let line = |index: u64| format!("{} é{index} word{}\n", index * 7919 % 100_003, index % 97);
    Pair::new(options).file("granted/text", (0..300_000).map(line).collect::<String>())
}

/// Each line is a command, with its words split at spaces.
#[track_caller]
fn succeed(pair: &Pair, commands: &str) {
    for command in commands.lines() {
        let words: Vec<_> = command.split_whitespace().collect();
        pair.same(words[0], &words[1..]).success();
    }
}

#[test]
fn coreutils() {
    let pair = with_text(&[]).env("LC_ALL", "C.UTF-8").env("TZ", "Asia/Tokyo");
    succeed(
        &pair,
        "env -u PWD
         date -d @1700000000
         wc -m granted/text
         sha256sum granted/text
         sort --parallel=4 -n granted/text
         sort -S 1M -T granted -k3 -o granted/sorted granted/text
         tac granted/text
         factor 18446744073709551557 1234567890123456789
         nproc
         sleep 0.01
         mkdir -p granted/a/b/c
         cp -a granted/text granted/a/b
         cp granted/text /dev/stdout
         ln -s a/b granted/link
         mv granted/a/b/text granted/a/moved
         chmod -R go-rx granted/a
         touch -d @1700000000 granted/a/moved
         stat -c %s,%a,%Y,%N granted/a/moved
         realpath --relative-to=granted granted/link/c/..
         dd if=/dev/zero of=granted/zeros bs=1k count=9 status=none
         install -D -m 640 granted/zeros granted/d/e
         ls -R granted
         du -s --apparent-size granted
         rm -r granted/a granted/link
         iconv -f UTF-8 -t ISO-8859-15 granted/text",
    );
    assert_eq!(pair.same("cat", &["granted/none"]).code(), Some(1));
}

#[test]
#[ignore = "slow; `make test-full` runs it"]
fn sync() {
    for arguments in [&[][..], &["-f", "granted"]] {
        let outcome = Pair::new(&[]).same("sync", arguments);
        assert!(outcome.success().log.events("denied").is_empty(), "{outcome}");
    }
}

#[test]
fn text_tools() {
    succeed(
        &with_text(&[]).env("LC_ALL", "C.UTF-8"),
        r#"grep -ic É1.*word5$ granted/text
           sed -i -E s/(.)(.)/\2\1/ granted/text
           mawk {n[$3]+=$1}END{print(n["word7"])} granted/text
           rg -j2 --sort=path -c \d{5}\s granted
           rg -j2 word96$ granted
           jq -Rn [inputs|length]|add granted/text
           find granted -type f -size +1k -printf %p,%s
           tar --numeric-owner --mtime=@0 -cf granted/all.tar granted/text
           tar --numeric-owner -xpf granted/all.tar -C granted"#,
    );
}

#[test]
fn pcre2_falls_back_from_its_jit() {
    let outcome = with_text(&[]).same("grep", &["-P", r"^(\d)\1{3}\s(?=é)", "granted/text"]);
    assert!(outcome.success().text().lines().count() > 10);
    assert!(outcome.log.events("denied").iter().any(|it| it["request"] == "mmap"), "{outcome}");
}

#[test]
fn compressors_with_threads() {
    succeed(
        &with_text(&[]),
        "xz -T2 -1 --block-size=1MiB granted/text
         xz -T2 -d granted/text.xz
         zstd -q -T2 -B1048576 granted/text
         zstd -dc granted/text.zst
         pigz -n -p3 granted/text
         pigz -d granted/text.gz",
    );
}

#[test]
fn sqlite() {
    let work = "create table t(a); insert into t select value from generate_series(1, 20000);
                create index i on t(a % 7); select sum(a) from t where a % 7 = 3;";
    let log = "pragma mmap_size = 10000000; pragma journal_mode = wal; delete from t where a > 9;
               select count(*) from t; pragma journal_mode = delete";
    let pair = Pair::new(&[]);
    for script in [work, log] {
        pair.same("sqlite3", &["-init", "/dev/null", "granted/db", script]).success();
    }
    let by_name = Run::whole(&["--write", "db", "--write", "db-journal"]);
    assert_eq!(by_name.output("sqlite3", &["db", work]).success().text(), "28567143\n");
}

#[test]
fn lua_perl_and_bash() {
    let pair = Pair::new(&["--read", "/usr/lib/x86_64-linux-gnu/perl-base"]);
    let lua = "local f = coroutine.wrap(function() for i = 1, 9 do coroutine.yield(i ^ .5) end end)
               print(f(), f(), pcall(error, 'x')); io.open('granted/lua', 'w'):write('y'); os.exit(3)";
    assert_eq!(pair.same("lua5.4", &["-e", lua]).code(), Some(3));
    let perl = r#"use strict; use POSIX; use List::Util 'sum'; print sum(1..99), floor(2.5), "\n";
                  $SIG{ALRM} = sub { die "late\n" }; alarm 1; 1 while 1"#;
    assert_eq!(pair.same("perl", &["-e", perl]).stderr, "late\n");
    let bash = r#"trap 'echo trapped' USR1; kill -USR1 $$; cd granted; printf '%s\n' {1..5} >list
                  while read -r n; do ((sum += n)); done <list; read -r word <<<"here"
                  echo $sum $word * >>/dev/stdout; exit 7"#;
    assert_eq!(pair.same("bash", &["-c", bash]).code(), Some(7));
}

#[test]
fn python() {
    let script = r#"
import asyncio, concurrent.futures, ctypes, decimal, hashlib, lzma, mmap, shutil, signal, sqlite3
import tempfile, time
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(list(pool.map(lambda n: hashlib.sha1(lzma.compress(bytes(n))).hexdigest(), range(9))))
print(ctypes.CDLL("libz.so.1").crc32(0, b"abc", 3), decimal.Decimal(2).sqrt())
print(sqlite3.connect(":memory:").execute("select 6 * 7").fetchall())
print(asyncio.run(asyncio.wait_for(asyncio.to_thread(abs, -1), 60)))
with tempfile.TemporaryDirectory(dir="granted") as folder, open(folder + "/f", "w+b") as file:
    file.truncate(9)
    mmap.mmap(file.fileno(), 9)[:3] = b"abc"
    shutil.copy2(file.name, "granted/copy")
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.05)
try:
    time.sleep(60)
except KeyboardInterrupt:
    raise SystemExit(5)
"#;
    assert_eq!(Pair::new(&PYTHONS_FILES).same(PYTHON, &["-I", "-c", script]).code(), Some(5));
}

#[test]
fn scripts() {
    for (first_line, rest) in [
        ("/bin/sh -e", "echo $0 $1; false; echo no"),
        ("/usr/bin/env lua5.4", "print(arg[0], ...)"),
        ("/usr/bin/env -S mawk -f", "BEGIN { print ARGV[1] }"),
    ] {
        let pair = Pair::new(&[]).file("script", format!("#!{first_line}\n{rest}\n"));
        for run in &pair.0 {
            // In a child, so that no other test's fork holds the file open for writing.
            let copy = Run::native().output(
                "cp",
                &[run.path("script"), run.path("copy")].each_ref().map(|it| it.to_str().unwrap()),
            );
            copy.success();
            fs::set_permissions(run.path("copy"), Permissions::from_mode(0o755)).unwrap();
        }
        assert!(pair.same("./copy", &["word"]).text().ends_with("word\n"));
    }
}
