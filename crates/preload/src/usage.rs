//! Tells the user, once for the whole process tree, of isolated libraries that were never used.
//!
//! Every process marks a shared [`Board`], and the last one to leave reads it. One that cannot be
//! sure that it is the last says nothing, since a false alarm is worse than none.

mod board;
mod ticket;

pub(crate) use ticket::VARIABLE;

use crate::session::{self, Active};
use crate::strings::Strings;
use crate::{process, stderr};
use board::{Board, Membership, Use};
use bulkhead_abi::session::Session;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::OnceLock;
use ticket::{Role, Ticket};

struct Tree {
    /// Tells this session's tickets from those of a `bulkhead run` above it.
    session: u64,
    libraries: usize,
    /// `None` if the board is out of reach, as it is for another user.
    membership: Option<Membership>,
}

static TREE: OnceLock<Tree> = OnceLock::new();

pub(crate) fn start(active: &Active) {
    let session = BuildHasherDefault::<DefaultHasher>::new().hash_one(&active.path);
    let ticket = Strings::environ().value(VARIABLE).and_then(Ticket::parse);
    let membership = match ticket.filter(|ticket| ticket.session == session) {
        None => Some(Membership::found(&[])),
        Some(Ticket { role: Role::Heir, uses, .. }) => Some(Membership::found(&uses)),
        Some(Ticket { role, address, .. }) => Membership::join(address).inspect(|joined| {
            if role == Role::Awaited {
                joined.board.note_arrival();
            }
        }),
    };
    let libraries = names(&active.session).count();
    // For children that start without our help: those of `system`, `popen` or a bare system call.
    TREE.get_or_init(|| Tree { session, libraries, membership }).ticket(Role::Guest).publish();
}

pub(crate) fn mark_loaded(library: &str) {
    mark(library, Use::Loaded);
}

pub(crate) fn mark_called(library: &str) {
    mark(library, Use::Called);
}

fn mark(library: &str, how: Use) {
    let index =
        session::current().and_then(|session| names(session).position(|name| name == library));
    if let Some((index, membership)) = index.zip(membership()) {
        membership.board.mark(index, how);
    }
}

/// Speaks only in the tree's last process, and only once.
pub(crate) fn report_unused() {
    let Some((session, membership)) = session::current().zip(membership()) else { return };
    let uses = names(session).zip(membership.board.uses());
    let mut unused = uses.filter(|&(_, how)| how != Use::Called).peekable();
    if unused.peek().is_none() || !membership.is_alone() || !membership.board.take_last_word() {
        return;
    }
    let scope = if membership.is_shared() { "" } else { " in the program's first process" };
    for (library, how) in unused {
        let (what, advice) = match how {
            Use::None => ("never loaded", "Check with `ldd` that the program uses this library"),
            _ => ("loaded but never called", "The program may use a copy of its own instead"),
        };
        let library = library.escape_debug();
        stderr::say(format_args!(
            "{library} was {what}{scope}, so isolating it did nothing. {advice}"
        ));
    }
}

/// A program that is about to start. Until it has joined, no process takes itself for the last.
pub(crate) struct Departure {
    pub(crate) ticket: Ticket,
    awaited_at: Option<&'static Board>,
}

impl Departure {
    /// `replaces_us` is true of `exec`, and `will_join` of a program that loads this library.
    pub(crate) fn announce(replaces_us: bool, will_join: bool) -> Option<Self> {
        let tree = TREE.get()?;
        let role = match &tree.membership {
            Some(member) if will_join => {
                let ends_board = replaces_us && process::owns_memory() && member.is_alone();
                member.board.note_departure();
                if ends_board { Role::Heir } else { Role::Awaited }
            }
            _ => Role::Guest,
        };
        let board = tree.membership.as_ref().map(|member| member.board);
        Some(Self { ticket: tree.ticket(role), awaited_at: board.filter(|_| will_join) })
    }

    /// The program did not start.
    pub(crate) fn cancel(self) {
        self.awaited_at.inspect(|board| board.note_arrival());
    }
}

impl Tree {
    fn ticket(&self, role: Role) -> Ticket {
        let member = self.membership.as_ref();
        let carried = if role == Role::Heir { self.libraries } else { 0 };
        let uses = member.into_iter().flat_map(|member| member.board.uses()).take(carried);
        let address = member.map_or(board::Address::NONE, |member| member.address);
        Ticket { session: self.session, address, role, uses: uses.collect() }
    }
}

fn membership() -> Option<&'static Membership> {
    TREE.get()?.membership.as_ref()
}

fn names(session: &Session) -> impl Iterator<Item = &str> {
    let libraries = session.compartments.iter().flat_map(|compartment| &compartment.libraries);
    libraries.map(|library| library.name.as_str())
}
