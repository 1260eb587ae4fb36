//! Sizes and times as people write them. An error is a message for the value's line.

use bulkhead_abi::layout::WINDOW_SIZE;
use std::time::Duration;

const MIN_MEMORY: u64 = 4 << 20;
const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;
const HOUR: u64 = 3600 * SECOND;

pub fn memory(text: &str) -> Result<u64, String> {
    let (number, unit) = split(text)?;
    let scale: u64 = match unit.as_str() {
        "" | "b" | "byte" | "bytes" => 1,
        "k" | "kb" | "ki" | "kib" => 1 << 10,
        "m" | "mb" | "mi" | "mib" => 1 << 20,
        "g" | "gb" | "gi" | "gib" => 1 << 30,
        _ => return Err(format!("`{unit}` is not a unit of memory")),
    };
    match (number * scale as f64).round() as u64 {
        bytes @ MIN_MEMORY..=WINDOW_SIZE => Ok(bytes),
        _ if unit.is_empty() => Err(format!("memory of {text} bytes is not within 4 MiB to 4 GiB")),
        _ => Err(format!("memory of {text} is not within 4 MiB to 4 GiB")),
    }
}

pub fn deadline(text: &str) -> Result<Duration, String> {
    let (number, unit) = split(text)?;
    let scale = match unit.as_str() {
        "" => return Err(format!("a deadline of {text} is ambiguous: it has no unit")),
        "m" => return Err("the unit `m` is ambiguous: it could be `ms` or `min`".into()),
        "us" | "µs" | "μs" | "usec" | "microsecond" | "microseconds" => 1000,
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => MILLISECOND,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "min" | "mins" | "minute" | "minutes" => 60 * SECOND,
        "h" | "hr" | "hour" | "hours" => HOUR,
        _ => return Err(format!("`{unit}` is not a unit of time")),
    };
    let nanoseconds = (number * scale as f64).round() as u64;
    if !(MILLISECOND..=24 * HOUR).contains(&nanoseconds) {
        return Err(format!("a deadline of {text} is not within 1 ms to 24 h"));
    }
    Ok(Duration::from_nanos(nanoseconds))
}

/// The number, and the unit in lower case.
fn split(text: &str) -> Result<(f64, String), String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    if number.contains(',') {
        return Err(format!("the comma in `{text}` is ambiguous: use a point for fractions"));
    }
    match number.trim().parse() {
        Ok(number) => Ok((number, unit.trim().to_lowercase())),
        Err(_) => Err(format!("`{text}` is not a number and a unit")),
    }
}
