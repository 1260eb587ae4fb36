//! System calls by name, for the log.

pub fn name(number: i64) -> &'static str {
    usize::try_from(number)
        .ok()
        .and_then(syscalls::Sysno::new)
        .map_or("an unknown system call", |call| call.name())
}
