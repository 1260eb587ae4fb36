//! Turns an event into one line of JSON, with no heap.

use arrayvec::ArrayVec;
use bulkhead_abi::event::Event;
use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter, Serializer};
use std::io::{self, Write};
use std::time::Duration;

/// Up to `PIPE_BUF`, lines from different processes never mix, even in a pipe.
pub(super) type Line = ArrayVec<u8, { libc::PIPE_BUF }>;

/// In bytes of JSON. The largest event has five strings, which must fit a line together.
const LONGEST_STRING: usize = 700;
const LONGEST_ESCAPE: usize = r"\u0000".len();

pub(super) fn format(line: &mut Line, event: &Event, pid: u32, time: Duration) {
    #[derive(Serialize)]
    struct Stamped<'a> {
        #[serde(flatten)]
        event: &'a Event<'a>,
        pid: u32,
        time: f64,
    }
    let stamped = Stamped { event, pid, time: time.as_micros() as f64 / 1e6 };
    // The only error is a full line, and a test shows that the largest event fits.
    let _ = stamped.serialize(&mut Serializer::with_formatter(&mut *line, Shortening::default()));
    let _ = line.try_push(b'\n');
}

/// Cuts long strings between characters, and ends them with an ellipsis.
#[derive(Default)]
struct Shortening {
    used: usize,
    is_cut: bool,
}

impl Formatter for Shortening {
    fn begin_string<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        *self = Self::default();
        CompactFormatter.begin_string(out)
    }

    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let room = if self.is_cut { 0 } else { LONGEST_STRING - self.used };
        let kept = &text[..text.floor_char_boundary(room)];
        self.used += kept.len();
        self.is_cut |= kept.len() < text.len();
        out.write_all(kept.as_bytes())
    }

    fn write_char_escape<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        escape: CharEscape,
    ) -> io::Result<()> {
        self.is_cut |= self.used + LONGEST_ESCAPE > LONGEST_STRING;
        if self.is_cut {
            return Ok(());
        }
        self.used += LONGEST_ESCAPE;
        CompactFormatter.write_char_escape(out, escape)
    }

    fn end_string<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(if self.is_cut { "…\"" } else { "\"" }.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bulkhead_abi::event::{Action, Fault, Place, Reason};
    use serde_json::{Value, json};

    fn parsed(event: &Event) -> Value {
        let mut line = Line::new();
        format(&mut line, event, 7, Duration::from_micros(1_700_000_000_250_000));
        assert_eq!(line.iter().position(|&byte| byte == b'\n'), Some(line.len() - 1));
        serde_json::from_slice(&line).unwrap()
    }

    #[test]
    fn a_line_adds_the_pid_and_time() {
        let line = parsed(&Event::Exit { compartment: "a\"\n\u{1b}é", calls: 3, faults: 1 });
        let expected = json!({"event": "exit", "compartment": "a\"\n\u{1b}é", "calls": 3,
            "faults": 1, "pid": 7, "time": 1_700_000_000.25});
        assert_eq!(line, expected);
    }

    #[test]
    fn the_largest_event_stays_json_whatever_its_text() {
        for unit in ["x", "\u{1}", "\"", "€", "𝄞\\", "ab\n€"] {
            let text = &unit.repeat(5000);
            let line = parsed(&Event::Fault(Fault {
                compartment: text,
                reason: Reason::StackOverflow,
                detail: text,
                function: text,
                library: text,
                offset: u32::MAX,
                inside: Some(Place { library: text, offset: u32::MAX }),
                action: Action::Stopped,
            }));
            let kept = line["inside"]["library"].as_str().unwrap().strip_suffix('…').unwrap();
            assert!(kept.len() > 100 && text.starts_with(kept), "{unit:?}");
            assert_eq!((&line["action"], &line["pid"]), (&json!("stopped"), &json!(7)));
        }
    }
}
