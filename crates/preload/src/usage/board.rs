//! A System V segment that a process tree shares. It needs no path and no descriptor, the kernel
//! counts its users, and it goes away with the last of them.

use crate::process;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::SeqCst};
use std::{mem, ptr};

/// Libraries past this number are not tracked.
pub(super) const MOST_LIBRARIES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    None,
    Loaded,
    Called,
}

impl Use {
    pub(super) fn from_number(number: u8) -> Option<Self> {
        [Self::None, Self::Loaded, Self::Called].get(usize::from(number)).copied()
    }
}

/// All zeros is a new board.
#[repr(C)]
pub(super) struct Board {
    nonce: AtomicU64,
    /// A process is detached from its `exec` until the new program joins.
    departures: AtomicU64,
    arrivals: AtomicU64,
    has_spoken: AtomicU8,
    uses: [AtomicU8; MOST_LIBRARIES],
}

impl Board {
    pub(super) fn mark(&self, library: usize, how: Use) {
        self.uses.get(library).map(|known| known.fetch_max(how as u8, SeqCst));
    }

    pub(super) fn uses(&self) -> impl Iterator<Item = Use> {
        self.uses.iter().map(|known| Use::from_number(known.load(SeqCst)).unwrap_or(Use::Called))
    }

    pub(super) fn note_departure(&self) {
        self.departures.fetch_add(1, SeqCst);
    }

    pub(super) fn note_arrival(&self) {
        self.arrivals.fetch_add(1, SeqCst);
    }

    pub(super) fn take_last_word(&self) -> bool {
        self.has_spoken.swap(1, SeqCst) == 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub(super) id: i32,
    /// An id can be reused, or mean something else in another namespace.
    pub(super) nonce: u64,
}

impl Address {
    pub(super) const NONE: Self = Self { id: -1, nonce: 0 };
}

pub(super) struct Membership {
    pub(super) board: &'static Board,
    pub(super) address: Address,
    /// The process that made or joined the board. Its forks inherit the membership.
    pid: u32,
}

impl Membership {
    /// Makes a board. Where segments are not allowed, it is private to this process.
    pub(super) fn found(uses: &[Use]) -> Self {
        // Other users may read it, so that a process can still count members after `setuid`.
        // SAFETY: the call takes no pointer.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, size_of::<Board>(), 0o644) };
        let shared = attach(id);
        // SAFETY: this command takes no buffer. Linux still lets others attach to a removed segment.
        unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
        let (board, address) = match shared {
            Some(board) => (board, Address { id, nonce: RandomState::new().hash_one(id) }),
            // SAFETY: all zeros is a new board.
            None => (&*Box::leak(Box::new(unsafe { mem::zeroed::<Board>() })), Address::NONE),
        };
        board.nonce.store(address.nonce, SeqCst);
        uses.iter().enumerate().for_each(|(library, &how)| board.mark(library, how));
        Self { board, address, pid: std::process::id() }
    }

    pub(super) fn join(address: Address) -> Option<Self> {
        status(address.id).filter(|status| status.shm_segsz == size_of::<Board>())?;
        let board = attach(address.id)?;
        if board.nonce.load(SeqCst) != address.nonce {
            // SAFETY: nothing uses the segment after this.
            unsafe { libc::shmdt(ptr::from_ref(board).cast()) };
            return None;
        }
        Some(Self { board, address, pid: std::process::id() })
    }

    pub(super) fn is_shared(&self) -> bool {
        self.address != Address::NONE
    }

    /// Whether no other process has the board or is on its way to it.
    pub(super) fn is_alone(&self) -> bool {
        if !self.is_shared() {
            return self.pid == std::process::id();
        }
        let departures = self.board.departures.load(SeqCst);
        self.board.arrivals.load(SeqCst) >= departures
            && status(self.address.id).is_some_and(|status| status.shm_nattch == 1)
            && self.board.departures.load(SeqCst) == departures
    }
}

fn attach(id: i32) -> Option<&'static Board> {
    // SAFETY: the kernel chooses the address. A board fits the smallest segment, a page, and its
    // atomics are valid with any bytes that another member of the tree stores.
    unsafe {
        let start = libc::shmat(id, ptr::null(), 0);
        (start != libc::MAP_FAILED).then(|| &*start.cast())
    }
}

fn status(id: i32) -> Option<libc::shmid_ds> {
    // SAFETY: zeros are a valid `shmid_ds`, and the kernel writes within it.
    process::keeping_errno(|| unsafe {
        let mut status = mem::zeroed();
        (libc::shmctl(id, libc::IPC_STAT, &mut status) == 0).then_some(status)
    })
}
