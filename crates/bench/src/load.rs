//! An HTTP client for bursts of a few milliseconds, which checks every byte that it gets.

use crate::harness::nginx::ACCEPT_GZIP;
use anyhow::{Context, Result, ensure};
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

/// Enough that the server has work while the client reads.
pub const CONNECTIONS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Load<'a> {
    connections: Vec<BufReader<TcpStream>>,
    request: String,
    expected: &'a [u8],
}

impl<'a> Load<'a> {
    pub fn connect(server: SocketAddr, path: &str, expected: &'a [u8]) -> Result<Self> {
        let connect = |_| {
            let stream = TcpStream::connect(server)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            Ok(BufReader::with_capacity(1 << 16, stream))
        };
        Ok(Self {
            connections: (0..CONNECTIONS).map(connect).collect::<Result<_>>()?,
            request: format!("GET /{path} HTTP/1.1\r\nHost: {server}\r\n{ACCEPT_GZIP}\r\n\r\n"),
            expected,
        })
    }

    /// The time for `each` requests on every connection. A reply is followed by a request at once.
    pub fn burst(&mut self, each: u64) -> Result<Duration> {
        let mut body = Vec::with_capacity(self.expected.len());
        let start = Instant::now();
        for sent in 0..=each {
            for connection in &mut self.connections {
                if sent > 0 {
                    read_reply(connection, &mut body).context("a request to nginx failed")?;
                    ensure!(body == self.expected, "a reply differs from native nginx's first");
                }
                if sent < each {
                    connection.get_mut().write_all(self.request.as_bytes())?;
                }
            }
        }
        Ok(start.elapsed())
    }
}

/// nginx sends what it compresses in chunks.
fn read_reply(from: &mut impl BufRead, body: &mut Vec<u8>) -> Result<()> {
    let mut line = String::new();
    ensure!(read_line(from, &mut line)? == "HTTP/1.1 200 OK", "its status is {line:?}");
    let mut is_chunked = false;
    while !read_line(from, &mut line)?.is_empty() {
        is_chunked |= line == "Transfer-Encoding: chunked\r\n";
    }
    ensure!(is_chunked, "the reply was not compressed");
    body.clear();
    loop {
        let size = u32::from_str_radix(read_line(from, &mut line)?, 16)?;
        let start = body.len();
        body.resize(start + size as usize, 0);
        from.read_exact(&mut body[start..])?;
        ensure!(read_line(from, &mut line)?.is_empty(), "a chunk is longer than it says");
        if size == 0 {
            return Ok(());
        }
    }
}

fn read_line<'a>(from: &mut impl BufRead, line: &'a mut String) -> Result<&'a str> {
    line.clear();
    from.read_line(line)?;
    line.strip_suffix("\r\n").context("the reply was cut off")
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::{Ipv4Addr, TcpListener};

    const REPLY: &str =
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n";

    #[test]
    fn only_a_whole_successful_reply_counts() {
        let read = |reply: &str| read_reply(&mut reply.as_bytes(), &mut Vec::new());
        assert!(read(REPLY).is_ok());
        assert!(read(&REPLY.replace("200 OK", "500 Internal Server Error")).is_err());
        assert!((0..REPLY.len()).all(|length| read(&REPLY[..length]).is_err()));
    }

    #[test]
    fn a_burst_fails_on_other_bytes() {
        let burst = |expected| {
            let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            let mut load = Load::connect(server.local_addr().unwrap(), "page", expected).unwrap();
            let mut accepted: Vec<_> = server.incoming().take(CONNECTIONS).flatten().collect();
            accepted.iter_mut().for_each(|client| client.write_all(REPLY.as_bytes()).unwrap());
            load.burst(1)
        };
        assert!(burst(b"abc").is_ok());
        assert!(burst(b"abd").unwrap_err().to_string().contains("differs"));
    }
}
