//! What this CPU, kernel and C library offer.

use crate::error::Error;
use crate::sandbox::Sandbox;
use crate::switch;
use bulkhead_abi::slot;
use std::arch::x86_64::__cpuid_count;
use std::sync::OnceLock;

const HWCAP2_FSGSBASE: u64 = 1 << 1;

/// The vector registers that a gate has to clear.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Vectors {
    Sse,
    Avx,
    Avx512,
}

/// Says whether this process could start a compartment.
pub fn check_machine() -> Result<(), Error> {
    Sandbox::new(None).map(drop)
}

/// Checks what the gates rely on. The first call must come before any thread uses its slots.
pub fn probe() -> Result<Vectors, Error> {
    static RESULT: OnceLock<Result<Vectors, &'static str>> = OnceLock::new();
    RESULT.get_or_init(probe_once).map_err(Error::Machine)
}

fn probe_once() -> Result<Vectors, &'static str> {
    // SAFETY: `getauxval` has no preconditions.
    if unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE == 0 {
        return Err("the FSGSBASE instructions");
    }
    if !is_x86_feature_detected!("xsave") || !saved_state_fits() {
        return Err("a usable XSAVE instruction");
    }
    if !slots_are_free() {
        return Err("unused padding in glibc's thread block");
    }
    match (is_x86_feature_detected!("avx512f"), is_x86_feature_detected!("avx")) {
        (true, _) if !is_x86_feature_detected!("avx512vl") => Err("AVX-512VL beside AVX-512F"),
        (true, _) => Ok(Vectors::Avx512),
        (false, true) => Ok(Vectors::Avx),
        (false, false) => Ok(Vectors::Sse),
    }
}

fn saved_state_fits() -> bool {
    (2..32).filter(|component| switch::SAVED_COMPONENTS >> component & 1 == 1).all(|component| {
        let place = __cpuid_count(0xd, component);
        (place.ebx + place.eax) as usize <= size_of::<switch::SavedState>()
    })
}

/// The layout is glibc's private business, so look for signs that it has changed: the thread
/// block must reach past the slots, and nothing may have written to them.
fn slots_are_free() -> bool {
    // SAFETY: `dlsym` gets a terminated name. glibc exports this word for debuggers.
    let block_size = unsafe {
        libc::dlsym(libc::RTLD_DEFAULT, c"_thread_db_sizeof_pthread".as_ptr())
            .cast::<u32>()
            .as_ref()
    };
    block_size.is_some_and(|size| *size >= slot::END)
        && (slot::WINDOW..slot::END).step_by(8).all(|offset| switch::read_slot(offset) == 0)
}
