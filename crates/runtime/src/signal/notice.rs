//! The signal by which the runtime gets a thread's attention, for a deadline or a rewind.

use crate::sys::{self, address};

/// It is one of the faults, so no thread blocks it and no real-time signal is taken from the host.
pub const SIGNAL: i32 = libc::SIGBUS;

/// The kernel's `siginfo_t`, as timers and `sigqueue` fill it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Info {
    pub signal: i32,
    errno: i32,
    pub code: i32,
    padding: i32,
    timer: i32,
    /// For a timer, the ticks that it missed.
    pub overrun: i32,
    value: u64,
    rest: [u64; 12],
}

const _: () = assert!(size_of::<Info>() == size_of::<libc::siginfo_t>());

/// The value that tells the runtime's signals from the program's.
pub fn tag() -> u64 {
    static UNIQUE: u8 = 0;
    address(&UNIQUE)
}

impl Info {
    pub fn is_notice(&self) -> bool {
        self.signal == SIGNAL
            && [libc::SI_TIMER, libc::SI_QUEUE].contains(&self.code)
            && self.value == tag()
    }

    /// Whether an instruction raised the signal, and no one sent it.
    pub fn is_from_instruction(&self) -> bool {
        self.code > 0
            && (super::mask::FAULTS
                | super::mask::bit(libc::SIGTRAP)
                | super::mask::bit(libc::SIGSYS))
                & super::mask::bit(self.signal)
                != 0
    }

    /// For a fault, the address.
    pub fn address(&self) -> u64 {
        u64::from(self.timer as u32) | u64::from(self.overrun as u32) << 32
    }

    /// Queues this signal for a thread of this process.
    pub fn send(&self, thread: i32) -> sys::Result {
        let arguments =
            [sys::process_id() as u64, thread as u64, self.signal as u64, address(self)];
        // SAFETY: the kernel only reads `self`, which has a `siginfo_t`'s size.
        unsafe { sys::call(libc::SYS_rt_tgsigqueueinfo, &arguments) }
    }
}

/// Makes a thread look at its compartment's epoch.
pub fn send(thread: i32) -> sys::Result {
    Info { signal: SIGNAL, code: libc::SI_QUEUE, value: tag(), ..Info::default() }.send(thread)
}
