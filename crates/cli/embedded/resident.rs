//! The program that runs inside a compartment's window. It is as untrusted as the library.
//!
//! Once the window's own loader has started it, it hands the runtime the few glibc services that
//! a gate needs, and parks.

#![no_std]
#![no_main]

use core::ffi::{c_char, c_int, c_long, c_void};
use core::ptr::null_mut;

#[path = "../../abi/src/resident.rs"]
mod protocol;

type Pointer = *mut c_void;

/// `pthread_attr_t`.
type Attributes = [u64; 7];

const RTLD_NOW: c_int = 2;
const RTLD_GLOBAL: c_int = 0x100;

#[link(name = "c")]
unsafe extern "C" {
    safe fn abort() -> !;
    fn calloc(count: usize, size: usize) -> Pointer;
    fn dlerror() -> *const c_char;
    fn dlopen(name: *const c_char, flags: c_int) -> Pointer;
    fn dlsym(library: Pointer, name: *const c_char) -> Pointer;
    fn dlvsym(library: Pointer, name: *const c_char, version: *const c_char) -> Pointer;
    fn free(block: Pointer);
    fn malloc(size: usize) -> Pointer;
    fn pthread_attr_init(attributes: *mut Attributes) -> c_int;
    fn pthread_attr_setstack(attributes: *mut Attributes, stack: Pointer, size: usize) -> c_int;
    fn pthread_create(
        thread: *mut usize,
        attributes: *const Attributes,
        start: extern "C" fn(Pointer) -> !,
        argument: Pointer,
    ) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
}

/// Gives this thread to the runtime, which calls functions on it from here on.
extern "C" fn park(services: Pointer) -> ! {
    // SAFETY: the runtime only reads through the pointer, and checks it.
    unsafe { syscall(protocol::PARK, services) };
    abort()
}

unsafe extern "C" fn open(name: *const c_char) -> Pointer {
    // SAFETY: the runtime lends a terminated string.
    unsafe { dlopen(name, RTLD_NOW | RTLD_GLOBAL) }
}

unsafe extern "C" fn find(
    library: Pointer,
    name: *const c_char,
    version: *const c_char,
) -> Pointer {
    // SAFETY: the runtime passes what `open` returned, and terminated strings.
    unsafe { if version.is_null() { dlsym(library, name) } else { dlvsym(library, name, version) } }
}

unsafe extern "C" fn spawn(stack: Pointer, size: usize) -> c_int {
    let mut attributes = Attributes::default();
    // SAFETY: the runtime mapped the stack for this thread alone.
    unsafe {
        pthread_attr_init(&mut attributes);
        pthread_attr_setstack(&mut attributes, stack, size);
        pthread_create(&mut 0, &attributes, park, null_mut())
    }
}

#[unsafe(no_mangle)]
extern "C" fn main() -> ! {
    let address = |function: *const ()| function as u32;
    let mut services = protocol::Services {
        open: address(open as _),
        last_error: address(dlerror as _),
        find: address(find as _),
        malloc: address(malloc as _),
        calloc: address(calloc as _),
        free: address(free as _),
        spawn: address(spawn as _),
    };
    park((&raw mut services).cast())
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
