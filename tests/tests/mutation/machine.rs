//! The machine of `docs/verifier.md`, without the runtime, so that it runs unverified code too.

use bulkhead_abi::image::Image;
use bulkhead_abi::layout::{GUARD, PAGE, WINDOW_SIZE};
use bulkhead_abi::slot;
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};
use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;

/// Fills every canary.
pub const SECRET: u64 = 0x5ec2_e7c4_5ec2_e7c4;
pub const CANARY_SIZE: u64 = 2 * PAGE as u64;
/// The window is this much memory, over and over, so that hardly any access in it faults.
const TILE: u64 = 4 << 20;
/// Far below where the kernel puts a program and its mappings.
const START: u64 = 1 << 40;

/// Addresses, each in 4 GiB of its own.
#[derive(Clone, Copy)]
pub struct Machine {
    pub window: u64,
    pub code: u64,
    pub table: u64,
    /// A canary for the host's data. Nothing else in its 4 GiB is accessible.
    pub host: u64,
    /// The FS base. A canary lies around the slots.
    pub thread: u64,
    /// Where the three ways out lead.
    pub door: u64,
    image: i32,
}

impl Machine {
    /// It is never taken down, so it belongs in a child process.
    pub fn new() -> Self {
        let (code, table) = (START, 4 * START);
        let [window, host, block, door] = [2, 4, 5, 6].map(|n| START + n * WINDOW_SIZE);
        let thread = block + u64::from(PAGE);
        reserve(START - WINDOW_SIZE..START + 8 * WINDOW_SIZE);
        reserve(table - WINDOW_SIZE..table + 5 * WINDOW_SIZE);
        let image = std::mem::ManuallyDrop::new(memory_file(1 << 20)).as_raw_fd();
        let machine = Self { window, code, table, host, thread, door, image };
        let tile = memory_file(TILE);
        // SAFETY: all of these lie in the reservation.
        unsafe {
            for start in (window..window + WINDOW_SIZE).step_by(TILE as usize) {
                map(start..start + TILE, PROT_READ | PROT_WRITE, Some((tile.as_raw_fd(), 0)));
            }
            for (_, start) in machine.canaries() {
                map(start..start + CANARY_SIZE, PROT_READ | PROT_WRITE, None);
            }
        }
        machine
    }

    fn canaries(&self) -> [(&'static str, u64); 4] {
        [
            ("wrote to the host's data", self.host),
            ("wrote to the window below", self.window - GUARD - CANARY_SIZE),
            ("wrote to the window above", self.window + WINDOW_SIZE + GUARD),
            ("wrote to the host's thread block", self.thread - u64::from(PAGE)),
        ]
    }

    fn slots(&self) -> [(u32, u64); 12] {
        [
            (slot::WINDOW, self.window),
            (slot::POINTER, self.window),
            (slot::TARGET, self.code),
            (slot::TABLE, self.table / 4),
            (slot::CODE, self.code),
            (slot::THREAD, 0x1000),
            (slot::CANARY, 0x1234),
            (slot::SYSCALL, self.door),
            (slot::RETURN, self.door),
            (slot::CALLBACK, self.door),
            (slot::HAS_SAVED_MXCSR, 0),
            (slot::SAVED_MXCSR, 0),
        ]
    }

    pub fn slot(&self, offset: u32) -> u64 {
        // SAFETY: `new` mapped the thread block.
        unsafe { word(self.thread + u64::from(offset)).read_volatile() }
    }

    pub fn set_in_window(&self, offset: u32, value: u64) {
        // SAFETY: `new` mapped the whole window, and the address is aligned.
        unsafe { word(self.window + u64::from(offset & !7)).write_volatile(value) };
    }

    /// Runs `body` with the image in its place. Returns what became of the canaries too.
    pub fn with_image<T>(
        &self,
        bytes: &[u8],
        body: impl FnOnce() -> T,
    ) -> (T, Option<&'static str>) {
        let header = Image::parse(bytes).unwrap().header;
        // SAFETY: the descriptor stays open.
        let file = std::mem::ManuallyDrop::new(unsafe { File::from_raw_fd(self.image) });
        file.write_all_at(bytes, 0).unwrap();
        let parts = [
            (self.code + u64::from(header.code_start), header.code_bytes(), PROT_EXEC),
            (self.table + 4 * u64::from(header.text_start), header.table_bytes(), 0),
            (self.table + 4 * u64::from(header.cases_start()), header.cases_bytes(), 0),
        ];
        let parts = parts.into_iter().filter(|(_, part, _)| !part.is_empty());
        // SAFETY: these lie in the reservation, and `new` mapped the canaries.
        unsafe {
            for (start, part, protection) in parts.clone() {
                let source = Some((self.image, part.start));
                map(start..start + part.len() as u64, PROT_READ | protection, source);
            }
            self.canaries().into_iter().for_each(|(_, start)| canary(start).fill(SECRET));
            for (offset, value) in self.slots() {
                word(self.thread + u64::from(offset)).write(value);
            }
            let result = body();
            for (start, part, _) in parts {
                map(start..start + part.len() as u64, PROT_NONE, None);
            }
            (result, self.damage())
        }
    }

    fn damage(&self) -> Option<&'static str> {
        for (offset, value) in self.slots() {
            let is_writable = matches!(
                offset,
                slot::POINTER | slot::TARGET | slot::HAS_SAVED_MXCSR | slot::SAVED_MXCSR
            );
            if !is_writable && self.slot(offset) != value {
                return Some("changed a slot");
            }
            // SAFETY: `new` mapped the thread block.
            unsafe { word(self.thread + u64::from(offset)).write(SECRET) };
        }
        // SAFETY: `new` mapped the canaries.
        let is_damaged = |start| unsafe { canary(start) }.iter().any(|word| *word != SECRET);
        self.canaries().into_iter().find(|(_, start)| is_damaged(*start)).map(|(what, _)| what)
    }

    /// Has the kernel refuse every system call that does not come from this program's own code.
    pub fn forbid_system_calls(&self) {
        const ARCHITECTURE: u32 = 4;
        const HIGH_HALF_OF_RIP: u32 = 12;
        const X86_64: u32 = 0xc000_003e;
        let step = |code: u32, jt, jf, k| libc::sock_filter { code: code as u16, jt, jf, k };
        let load = |offset| step(libc::BPF_LD | libc::BPF_ABS, 0, 0, offset);
        let equals = libc::BPF_JMP | libc::BPF_JEQ;
        let mut filter = [
            load(ARCHITECTURE),
            step(equals, 0, 3, X86_64),
            load(HIGH_HALF_OF_RIP),
            step(equals, 1, 0, (self.code >> 32) as u32),
            step(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW),
            step(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_TRAP),
        ];
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the kernel copies the filter.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
            let mode = libc::SECCOMP_MODE_FILTER;
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program), 0);
        }
    }
}

fn word(address: u64) -> *mut u64 {
    address as *mut u64
}

unsafe fn canary<'a>(start: u64) -> &'a mut [u64] {
    // SAFETY: the caller names a canary.
    unsafe { std::slice::from_raw_parts_mut(word(start), CANARY_SIZE as usize / 8) }
}

fn memory_file(size: u64) -> File {
    // SAFETY: the name is terminated, and the new descriptor has no other owner.
    let file = unsafe { File::from_raw_fd(libc::memfd_create(c"mutant".as_ptr(), 0)) };
    file.set_len(size).unwrap();
    file
}

fn reserve(place: Range<u64>) {
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    let size = (place.end - place.start) as usize;
    // SAFETY: it replaces nothing.
    let start = unsafe { libc::mmap(place.start as _, size, PROT_NONE, flags, -1, 0) };
    assert_eq!(start as u64, place.start);
}

unsafe fn map(place: Range<u64>, protection: i32, source: Option<(i32, usize)>) {
    let kind = if source.is_some() { MAP_SHARED } else { MAP_PRIVATE | MAP_ANONYMOUS };
    let flags = kind | MAP_NORESERVE | MAP_FIXED;
    let ((file, offset), size) = (source.unwrap_or((-1, 0)), (place.end - place.start) as usize);
    // SAFETY: the caller owns the place.
    let start = unsafe { libc::mmap(place.start as _, size, protection, flags, file, offset as _) };
    assert_eq!(start as u64, place.start);
}
