//! The two symbols that stand-in libraries import.

use crate::{log, session, stderr, usage};
use bulkhead_abi::plan::Descriptor;
use bulkhead_runtime::gate::{HostArguments, Library};
use std::arch::naked_asm;
use std::mem::offset_of;
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

struct Attached {
    library: &'static Library,
    was_called: AtomicBool,
}

/// A stand-in's constructor.
///
/// # Safety
/// `descriptor` must be a stand-in's own.
#[unsafe(no_mangle)]
unsafe extern "C" fn bulkhead_attach(descriptor: *const Descriptor) {
    static PANICS_ABORT: Once = Once::new();
    // The host's exceptions may unwind through a gate, but a panic must not unwind into the host.
    PANICS_ABORT.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            stderr::say(format_args!("internal error, so the program stops: {panic}"));
            std::process::abort();
        }));
    });
    if session::current().is_none() {
        stderr::stop(format_args!("a stand-in library works only under `bulkhead run`"));
    }
    // SAFETY: the plan follows the descriptor, and a stand-in is never unloaded.
    let (descriptor, plan) = unsafe {
        let plan = descriptor.add(1).cast::<u8>();
        (&*descriptor, std::slice::from_raw_parts(plan, (*descriptor).plan_len as usize))
    };
    if !descriptor.attached.load(Acquire).is_null() {
        return;
    }
    let library = Library::attach(plan, log::record)
        .unwrap_or_else(|error| stderr::stop(format_args!("{error}")));
    usage::mark_loaded(library.name());
    let attached = Box::new(Attached { library, was_called: AtomicBool::new(false) });
    descriptor.attached.store(Box::into_raw(attached).cast(), Release);
}

/// From: a stand-in's export, with the host's arguments in place. r10: the descriptor. r11d: the
/// export's index. The result goes back in both rax and xmm0, since only the contract knows which.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn bulkhead_call() {
    naked_asm!(
           ".cfi_startproc",
           "sub rsp, {FRAME}",
           ".cfi_adjust_cfa_offset {FRAME}",
           "mov [rsp + {INTEGERS}], rdi",
           "mov [rsp + {INTEGERS} + 8], rsi",
           "mov [rsp + {INTEGERS} + 16], rdx",
           "mov [rsp + {INTEGERS} + 24], rcx",
           "mov [rsp + {INTEGERS} + 32], r8",
           "mov [rsp + {INTEGERS} + 40], r9",
           ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
           "movq qword ptr [rsp + {FLOATS} + 8 * \\n], xmm\\n",
           ".endr",
           "lea rax, [rsp + {FRAME} + 8]",
           "mov [rsp + {STACK}], rax",
           "mov rdi, r10",
           "mov esi, r11d",
           "mov rdx, rsp",
           "call {call}",
           "movq xmm0, rax",
           "add rsp, {FRAME}",
           ".cfi_adjust_cfa_offset -{FRAME}",
           "ret",
           ".cfi_endproc",
           // With the return address, it keeps the stack aligned.
           FRAME = const size_of::<HostArguments>() | 8,
           INTEGERS = const offset_of!(HostArguments, registers),
    FLOATS = const offset_of!(HostArguments, registers) + 6 * 8,
           STACK = const offset_of!(HostArguments, stack),
           call = sym call,
       )
}

unsafe extern "C-unwind" fn call(
    descriptor: *const Descriptor,
    index: u32,
    arguments: &HostArguments,
) -> u64 {
    // SAFETY: a stand-in passes its own descriptor, which holds null or an `Attached`.
    let attached = unsafe {
        // The constructor of a library that does not declare its need of this one can come first.
        if (*descriptor).attached.load(Acquire).is_null() {
            bulkhead_attach(descriptor);
        }
        &*(*descriptor).attached.load(Acquire).cast::<Attached>()
    };
    if !attached.was_called.load(Relaxed) {
        attached.was_called.store(true, Relaxed);
        usage::mark_called(attached.library.name());
    }
    // SAFETY: the program called this export as its header declares it.
    unsafe { attached.library.call(index as usize, arguments) }.unwrap_or_else(|| stop())
}

/// Ends the program as a crash would. Its own handler could return to it, or jump back into it.
#[cold]
fn stop() -> ! {
    // SAFETY: the default action needs no handler.
    unsafe { libc::signal(libc::SIGABRT, libc::SIG_DFL) };
    std::process::abort()
}
