//! How the resident program inside a window talks to the runtime.

/// A system call number of Bulkhead's own. It never returns: the runtime keeps the thread. The
/// first thread passes the address of its [`Services`].
pub const PARK: i64 = 0x4248;

/// Addresses of functions inside the window.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Services {
    /// `open(name)`: loads a library, and returns its handle or null.
    pub open: u32,
    /// `last_error()`: why `open` failed.
    pub last_error: u32,
    /// `find(handle, name, version or null)`: a function's address, or null.
    pub find: u32,
    pub malloc: u32,
    pub calloc: u32,
    pub free: u32,
    /// `spawn(stack, size)`: creates a thread that parks.
    pub spawn: u32,
}
