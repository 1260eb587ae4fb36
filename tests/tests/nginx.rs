//! Debian's nginx with its zlib sealed.

use bulkhead_tests::harness::nginx::{ACCEPT_GZIP, Nginx, Site};
use bulkhead_tests::harness::process;
use bulkhead_tests::{Prose, Run, is_root, skip};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

const SIZES: [usize; 3] = [1 << 10, 100 << 10, 3 << 20];

fn daemon() -> Site {
    let mut site = Site::new().unwrap();
    site.daemon = true;
    site
}

/// Publishes a page, and returns it as an unprotected nginx compresses it.
fn publish(site: &Site, name: &str, size: usize) -> Vec<u8> {
    site.publish(name, Prose::new(1).text(size)).unwrap();
    let native = site.start(Run::native().launcher()).unwrap();
    let packed = native.get(name, &[ACCEPT_GZIP]).unwrap();
    assert!(packed.starts_with(b"\x1f\x8b") && packed.len() < size);
    packed
}

#[test]
fn gzip_and_gunzip_match_native_across_a_reload_and_an_upgrade() {
    let site = daemon();
    let pages = SIZES.map(|size| {
        let name = format!("{size}.txt");
        let packed = publish(&site, &name, size);
        site.publish(&format!("stored-{name}.gz"), &packed).unwrap();
        (name, Prose::new(1).text(size), packed)
    });
    let serve = |nginx: &Nginx| {
        for (name, text, packed) in &pages {
            assert!(nginx.get(name, &[ACCEPT_GZIP]).unwrap() == *packed, "gzip of {name}");
            let expanded = nginx.get(&format!("gunzip/stored-{name}"), &[]).unwrap();
            assert!(expanded == text.as_bytes(), "gunzip of {name}");
        }
        nginx.workers().unwrap()[0]
    };

    let run = Run::sealed();
    let mut nginx = site.start(run.launcher()).unwrap();
    let first = serve(&nginx);
    if is_root() {
        assert_ne!(process::status(first, "Uid").unwrap(), "0");
    } else {
        skip("workers under another user, which needs root");
    }
    nginx.reload().unwrap();
    let reloaded = serve(&nginx);
    nginx.upgrade().unwrap();
    let upgraded = serve(&nginx);
    nginx.stop().unwrap();

    let log = run.log();
    log.clean_calls().unwrap();
    for worker in [first, reloaded, upgraded] {
        assert!(log.calls_of(worker) > Some(0), "worker {worker} was not sealed\n{log}");
    }
}

#[test]
fn a_fault_loses_the_request_and_keeps_the_worker() {
    let site = daemon();
    let packed = publish(&site, "good.txt", 100 << 10);
    let bugs = ["crash", "abort", "recurse", "length"];
    for bug in bugs {
        let text = format!("!bug {bug}\n{}", Prose::new(1).text(1000));
        site.publish(&format!("{bug}.txt"), &text).unwrap();
        site.publish(&format!("stored-{bug}.txt.gz"), &text).unwrap();
    }

    let native = site.start(Run::native().faulty().launcher()).unwrap();
    let worker = native.workers().unwrap();
    native.get("crash.txt", &[ACCEPT_GZIP]).unwrap_err();
    native.get("good.txt", &[ACCEPT_GZIP]).unwrap();
    assert_ne!(native.workers().unwrap(), worker);
    native.stop().unwrap();

    let run = Run::sealed().faulty();
    let nginx = site.start(run.launcher()).unwrap();
    let worker = nginx.workers().unwrap();
    for bug in bugs {
        nginx.get(&format!("{bug}.txt"), &[ACCEPT_GZIP]).unwrap_err();
        nginx.get(&format!("gunzip/stored-{bug}.txt"), &[]).unwrap_err();
        assert!(nginx.get("good.txt", &[ACCEPT_GZIP]).unwrap() == packed);
        assert_eq!(nginx.workers().unwrap(), worker, "{}", site.errors());
    }
    nginx.stop().unwrap();

    let log = run.log();
    let faults = log.events("fault");
    let functions: Vec<_> = faults.iter().map(|fault| &fault["function"]).collect();
    assert_eq!(functions, ["deflate", "inflate"].repeat(bugs.len()), "{log}");
    assert!(faults.iter().all(|fault| fault["pid"] == worker[0]), "{log}");
}

/// Asks for a compressed page over HTTP/1.0, whose body is not chunked, and reads the headers.
/// `padding` changes what nginx allocates for the request, and so where the stream lands.
fn begin_download(nginx: &Nginx, padding: usize) -> TcpStream {
    let mut stream = TcpStream::connect(nginx.address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let (query, cookie) = ("q".repeat(padding * 37 % 3000), "c".repeat(padding * 101 % 4000));
    let more = "X-Padding: 1\r\n".repeat(padding % 50);
    let request =
        format!("GET /big.txt?{query} HTTP/1.0\r\n{ACCEPT_GZIP}\r\nCookie: {cookie}\r\n{more}\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut headers = Vec::new();
    while !headers.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        headers.extend(byte);
    }
    assert!(String::from_utf8_lossy(&headers).contains("Content-Encoding: gzip"));
    stream
}

fn dropped_downloads(count: usize) {
    let mut site = daemon();
    // The rate limit keeps each download's stream open when its client leaves.
    site.directives = "gzip_http_version 1.0; gzip_buffers 2 4k;
        map $args $rate { '' 0; default 16k; } limit_rate $rate;";
    let packed = publish(&site, "big.txt", 48 << 20);

    let run = Run::sealed();
    let nginx = site.start(run.launcher()).unwrap();
    let worker = nginx.workers().unwrap()[0];
    let resident_kib = || process::status(worker, "VmRSS").unwrap().parse::<usize>().unwrap();
    // It has no rate limit, but is far larger than the sockets' buffers and is hardly read.
    let mut slow = begin_download(&nginx, 0);
    let mut received = Vec::new();
    let before = resident_kib();
    for dropped in 1..=count {
        // Closing with bytes unread resets the connection.
        begin_download(&nginx, dropped % 2999 + 1).peek(&mut [0]).unwrap();
        if dropped % (count / 3) == 0 {
            (&slow).take(1 << 20).read_to_end(&mut received).unwrap();
        }
    }
    let growth = resident_kib().saturating_sub(before);
    slow.read_to_end(&mut received).unwrap();
    assert!(received == packed, "the slow download was damaged\n{}", site.errors());
    assert!(growth < 64 << 10, "the worker grew by {growth} KiB");
    nginx.stop().unwrap();
    assert!(run.log().clean_calls().unwrap() > 2 * count as u64);
}

#[test]
fn dropped_downloads_do_not_grow_the_worker() {
    dropped_downloads(3000);
}

#[test]
#[ignore = "slow; `make test-full` runs it"]
fn nor_do_more_of_them_than_a_window_could_hold() {
    dropped_downloads(21_000);
}
