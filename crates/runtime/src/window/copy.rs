//! Copies that report a fault instead of dying of it.

use bulkhead_abi::layout::PAGE;
use std::arch::{asm, global_asm};

/// Which side of a copy was not there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreachable {
    Window,
    Host,
}

// `bulkhead_copy(rdi: to, rsi: from, rdx: len)` returns 0 in rax. It is a leaf that leaves the
// stack alone, so the signal handler can send it to its last instruction from any other. It reads
// and writes no byte outside the two ranges.
global_asm!(
    ".globl bulkhead_copy, bulkhead_copy_failed",
    ".hidden bulkhead_copy, bulkhead_copy_failed",
    ".type bulkhead_copy, @function",
    ".p2align 5",
    "bulkhead_copy:",
    ".cfi_startproc",
    "    cmp rdx, 16",
    "    ja 4f",
    "    cmp edx, 8",
    "    jb 2f",
    "    mov rax, [rsi]",
    "    mov rcx, [rsi + rdx - 8]",
    "    mov [rdi], rax",
    "    mov [rdi + rdx - 8], rcx",
    "    xor eax, eax",
    "    ret",
    // Under 8 bytes.
    "2:  cmp edx, 4",
    "    jb 3f",
    "    mov eax, [rsi]",
    "    mov ecx, [rsi + rdx - 4]",
    "    mov [rdi], eax",
    "    mov [rdi + rdx - 4], ecx",
    "    xor eax, eax",
    "    ret",
    // Under 4 bytes, one at a time from the end.
    "3:  sub edx, 1",
    "    jb 7f",
    "    movzx eax, byte ptr [rsi + rdx]",
    "    mov [rdi + rdx], al",
    "    jmp 3b",
    // Over 16 bytes. `rep movsb` is slow to start, so it gets only long copies.
    "4:  cmp rdx, 1024",
    "    ja 6f",
    "    xor ecx, ecx",
    "    sub edx, 16",
    "5:  movups xmm0, [rsi + rcx]",
    "    movups [rdi + rcx], xmm0",
    "    add ecx, 16",
    "    cmp ecx, edx",
    "    jb 5b",
    "    movups xmm0, [rsi + rdx]",
    "    movups [rdi + rdx], xmm0",
    "    xor eax, eax",
    "    ret",
    "6:  mov rcx, rdx",
    "    rep movsb",
    "7:  xor eax, eax",
    "    ret",
    "bulkhead_copy_failed:",
    "    ret",
    ".cfi_endproc",
    ".size bulkhead_copy, . - bulkhead_copy",
    // An entry that matches nothing, so that the list of accesses below always exists.
    ".pushsection bulkhead_accesses, \"aR\"",
    ".p2align 2",
    ".long 0, 0",
    ".popsection",
);

#[repr(C)]
struct Outcome {
    failed: u64,
    address: u64,
}

unsafe extern "C" {
    fn bulkhead_copy(to: u64, from: u64, len: u64) -> Outcome;
    fn bulkhead_copy_failed();
    static __start_bulkhead_accesses: [Access; 0];
    static __stop_bulkhead_accesses: [Access; 0];
}

/// An instruction that may fault, and the next one, each as a distance from its own field.
#[repr(C)]
struct Access([i32; 2]);

/// Runs one instruction that may fault, and says whether it did not.
macro_rules! attempt {
    ($instruction:literal, $($operands:tt)*) => {{
        let failed: u64;
        asm!(
            concat!("2: ", $instruction),
            "3:",
            ".pushsection bulkhead_accesses, \"aR\"",
            ".p2align 2",
            ".long 2b - ., 3b - .",
            ".popsection",
            $($operands)*,
            inout("rax") 0_u64 => failed,
            out("rdx") _,
            options(nostack, preserves_flags),
        );
        failed == 0
    }};
}

#[inline(always)]
pub fn load<const SIZE: usize>(from: u64) -> Option<u64> {
    let value: u64;
    // SAFETY: a load changes nothing, and a fault is recovered.
    let loaded = unsafe {
        match SIZE {
            4 => attempt!("mov {0:e}, [{1}]", out(reg) value, in(reg) from),
            _ => attempt!("mov {0}, [{1}]", out(reg) value, in(reg) from),
        }
    };
    loaded.then_some(value)
}

/// # Safety
/// The eight bytes must be the caller's to overwrite, if they are mapped.
#[inline(always)]
pub unsafe fn store(to: u64, value: u64) -> bool {
    // SAFETY: the caller vouches for the place, and a fault is recovered.
    unsafe { attempt!("mov [{0}], {1}", in(reg) to, in(reg) value) }
}

/// Where to resume after a fault at `pc`, if that is in one of these copies. The handler sets
/// `rax` to 1 and `rdx` to the address that faulted.
pub fn recovery(pc: u64) -> Option<u64> {
    let failed = bulkhead_copy_failed as *const () as u64;
    if (bulkhead_copy as *const () as u64..failed).contains(&pc) {
        return Some(failed);
    }
    let (start, stop) = (&raw const __start_bulkhead_accesses, &raw const __stop_bulkhead_accesses);
    // SAFETY: the linker puts those symbols around the entries that `attempt!` makes.
    let accesses = unsafe {
        std::slice::from_raw_parts(
            start.cast::<Access>(),
            (stop.addr() - start.addr()) / size_of::<Access>(),
        )
    };
    let resolve = |field: &i32| crate::sys::address(field).wrapping_add_signed((*field).into());
    accesses.iter().find(|Access([at, _])| resolve(at) == pc).map(|Access([_, next])| resolve(next))
}

/// The error is the address that faulted.
///
/// # Safety
/// The destination must be the caller's to overwrite, as far as it is mapped.
#[inline(always)]
pub unsafe fn bytes(to: u64, from: u64, len: u64) -> Result<(), u64> {
    // SAFETY: the caller vouches for the destination, and a fault on either side is recovered.
    let outcome = unsafe { bulkhead_copy(to, from, len) };
    if outcome.failed == 0 { Ok(()) } else { Err(outcome.address) }
}

/// Reads the host's memory, at an address that the host gave and that may be wrong.
#[inline(always)]
pub fn read_host(from: u64, into: &mut [u8]) -> Result<(), Unreachable> {
    // SAFETY: the slice is ours to overwrite.
    unsafe { bytes(into.as_mut_ptr() as u64, from, into.len() as u64) }
        .map_err(|_| Unreachable::Host)
}

/// Reads a little-endian number of `size` bytes, at most eight, from the host.
#[inline(always)]
pub fn read_host_number(from: u64, size: u32) -> Result<u64, Unreachable> {
    if size == 8 {
        return load::<8>(from).ok_or(Unreachable::Host);
    }
    let mut word = [0; 8];
    read_host(from, &mut word[..size as usize])?;
    Ok(u64::from_le_bytes(word))
}

/// # Safety
/// The host must have lent `size` bytes at `to` for writing.
#[inline(always)]
pub unsafe fn write_host_number(to: u64, size: u32, value: u64) -> Result<(), Unreachable> {
    if size == 8 {
        // SAFETY: the caller vouches for `to`.
        return unsafe { store(to, value) }.then_some(()).ok_or(Unreachable::Host);
    }
    let word = &value.to_le_bytes()[..size as usize];
    // SAFETY: the caller vouches for `to`.
    unsafe { bytes(to, word.as_ptr() as u64, size.into()) }.map_err(|_| Unreachable::Host)
}

/// The length of the host's string at `from`, or `None` if it is longer than `max`.
pub fn host_string_len(from: u64, max: u32) -> Result<Option<u64>, Unreachable> {
    let mut chunk = [0; 64];
    let mut len = 0;
    while len <= max.into() {
        let here = from.wrapping_add(len);
        let chunk = &mut chunk[..(PAGE - here as u32 % PAGE).min(64) as usize];
        read_host(here, chunk)?;
        if let Some(terminator) = chunk.iter().position(|byte| *byte == 0) {
            return Ok(Some(len + terminator as u64).filter(|len| *len <= max.into()));
        }
        len += chunk.len() as u64;
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_copies_exactly() {
        let source: Vec<u8> = (0..1100).map(|index| (index % 251) as u8 + 1).collect();
        for len in 0..source.len() {
            let mut target = vec![0; len + 2];
            super::read_host(source.as_ptr() as u64, &mut target[1..=len]).unwrap();
            assert_eq!(target, [&[0], &source[..len], &[0]].concat());
        }
    }
}
