//! Tells the host what was denied, and why the program ended.

use super::{Host, Trouble, limits};
use crate::backtrace::Frame;
use crate::broker::files::Access;
use crate::broker::{self, Refusal};
use crate::fault::{Failure, Site};
use crate::sandbox::Sandbox;
use crate::sys::lock;
use bulkhead_abi::event::{Action, Event};
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Mutex;

const COMPARTMENT: &str = "exec";
const FUNCTION: &str = "the program";
/// After this many different denials, only each power of two is reported.
const MAX_DENIALS: usize = 1000;

pub struct Reports {
    host: Host,
    program: &'static str,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    seen: HashSet<(&'static str, Option<PathBuf>, Option<&'static str>)>,
    beyond: u64,
    trouble: Option<Trouble>,
}

impl Reports {
    pub fn new(host: Host, program: &'static str) -> Self {
        Self { host, program, state: Mutex::default() }
    }

    pub fn refusal(&self, number: i64, refusal: Refusal) {
        let (path, lacks) = match refusal {
            Refusal::Failed(_) => return,
            Refusal::Denied(_) => (None, None),
            Refusal::Path { path, lacks } => (Some(path), lacks),
        };
        let flag = lacks.map(|access| if access <= Access::Read { "--read" } else { "--write" });
        if let Some((flag, path)) = flag.zip(path.clone()) {
            self.note(Trouble::Grant { flag, path });
        }
        self.denial(broker::name(number), path, flag);
    }

    pub fn lack_of_room(&self, len: u64) {
        self.note(Trouble::Room(len));
        self.denial("memory that does not fit in the window", None, None);
    }

    /// Programs go on after a denial as a matter of course, so it does not displace other trouble.
    pub fn note(&self, trouble: Trouble) {
        let last = &mut lock(&self.state).trouble;
        let is_grant = |trouble: &Trouble| matches!(trouble, Trouble::Grant { .. });
        if !is_grant(&trouble) || last.as_ref().is_none_or(is_grant) {
            *last = Some(trouble);
        }
    }

    fn denial(&self, request: &'static str, path: Option<PathBuf>, allow: Option<&'static str>) {
        let (mut state, key) = (lock(&self.state), (request, path, allow));
        if state.seen.contains(&key) {
            return;
        }
        if state.seen.len() < MAX_DENIALS {
            state.seen.insert(key.clone());
        } else {
            state.beyond += 1;
            if !state.beyond.is_power_of_two() {
                return;
            }
        }
        drop(state);
        let path = key.1.as_ref().map(|path| path.to_string_lossy());
        let (compartment, function, path) = (COMPARTMENT, FUNCTION, path.as_deref());
        self.report(&Event::Denied { compartment, function, request, path, allow });
    }

    pub fn fault(&self, sandbox: &Sandbox, failure: Failure, frame: Frame) {
        let site = Site {
            compartment: COMPARTMENT,
            library: self.program,
            function: FUNCTION,
            entry: 0,
            on_fault: Action::Stopped,
        };
        self.report(&Event::Fault(failure.describe(sandbox, &site, frame)));
    }

    fn report(&self, event: &Event) {
        limits::lifted(|| (self.host.report)(event));
    }

    /// The program is about to end in failure.
    pub fn explain(&self) {
        let trouble = lock(&self.state).trouble.take();
        trouble.iter().for_each(|trouble| limits::lifted(|| (self.host.explain)(trouble)));
    }
}
