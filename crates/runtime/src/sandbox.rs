//! A window with its code: everything that translated code needs in order to run.

use crate::error::Error;
use crate::machine::{self, Vectors};
use crate::sys::{self, lock};
use crate::window::Window;
use crate::window::code::CodeSpace;
use crate::window::memory::Memory;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static LAST_SERIAL: AtomicU64 = AtomicU64::new(0);

pub struct Sandbox {
    /// Not zero, and never used again, whereas a window's address may be.
    pub serial: u64,
    pub window: Window,
    pub code: CodeSpace,
    pub memory: Mutex<Memory>,
    pub vectors: Vectors,
    /// The window's `AT_RANDOM`: its stack canary, then its pointer guard.
    pub secrets: [u8; 16],
}

impl Sandbox {
    pub fn new(memory_limit: Option<u64>) -> Result<Self, Error> {
        let vectors = machine::probe()?;
        let [low, high, secrets @ ..] =
            sys::random::<18>().map_err(|_| Error::Machine("getrandom"))?;
        Ok(Self {
            serial: LAST_SERIAL.fetch_add(1, Relaxed) + 1,
            code: CodeSpace::new()?,
            window: Window::reserve().map_err(|cause| Error::AddressSpace(cause.into()))?,
            memory: Mutex::new(Memory::new(memory_limit, u16::from_le_bytes([low, high]))),
            vectors,
            secrets,
        })
    }

    /// What the window's glibc makes of `AT_RANDOM`.
    pub fn canary(&self) -> u64 {
        u128::from_le_bytes(self.secrets) as u64 & !0xff
    }

    /// Finds room for `len` bytes of a library whose translation ends `reach` bytes from its start.
    pub fn place_library(&self, memory: &Memory, len: u64, reach: u32) -> sys::Result<Range<u32>> {
        let mut below = u32::MAX;
        loop {
            let room = memory.find_room(len.max(reach.into()), below)?;
            match self.code.first_conflict(room.start.into()..room.end.into()) {
                Some(conflict) => below = conflict,
                None => return crate::window::memory::pages(room.start.into(), len),
            }
        }
    }

    pub fn memory(&self) -> std::sync::MutexGuard<'_, Memory> {
        lock(&self.memory)
    }
}
