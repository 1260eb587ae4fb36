//! Copies the short paths of small functions into their callers.
//!
//! A copy pushes no return address, so it holds only instructions that leave the stack alone. Before
//! any other it takes an *exit*, which makes the push and goes on in the function itself.

use super::bind::{self, Guards};
use super::emitter::Emitter;
use super::{branch, canonical, confine};
use crate::classify::{Class, classify};
use crate::discover::{Listing, is_call};
use crate::hints::Hints;
use crate::liveness::Live;
use crate::registers::Set;
use iced_x86::{Code, ConditionCode, FlowControl, Instruction, Register};
use std::collections::{BTreeMap, BTreeSet};

/// The most instructions in one copy.
const MAX_BODY: usize = 32;

pub struct Inliner<'a> {
    hints: &'a Hints,
    listing: &'a Listing,
    live: &'a [Live],
    guards: &'a Guards<'a>,
    /// For each function's entry, the instructions to copy, in order, if that is worth it.
    bodies: BTreeMap<usize, Vec<usize>>,
    /// How many more instructions may be copied.
    budget: usize,
    /// They wait for a place where they are out of the way.
    exits: Vec<Exit>,
}

struct Exit {
    label: usize,
    call: usize,
    target: usize,
    live: Live,
}

impl<'a> Inliner<'a> {
    pub fn new(
        hints: &'a Hints,
        listing: &'a Listing,
        live: &'a [Live],
        guards: &'a Guards,
    ) -> Self {
        let budget = listing.instructions.len() / 2 + MAX_BODY;
        Self { hints, listing, live, guards, bodies: BTreeMap::new(), budget, exits: Vec::new() }
    }

    /// Emits a copy in place of an instruction, if that calls a small function. The copy falls
    /// through to the next instruction.
    pub fn replace(&mut self, out: &mut Emitter, call: usize) -> bool {
        let stock = &self.listing.instructions[call];
        let is_suitable = is_call(stock)
            && self.listing.next(stock) == Some(call + 1)
            && !self.guards.stands_before(call + 1)
            && self.is_ordinary(stock);
        if !is_suitable {
            return false;
        }
        let guard = self.guards.label_for(stock);
        let own = guard.and_then(|_| self.guards.own_function(stock));
        let Some(entry) = own.or(self.listing.target(stock)) else { return false };
        if !self.bodies.contains_key(&entry) {
            self.bodies.insert(entry, self.body(entry));
        }
        let body = self.bodies[&entry].clone();
        if !(1..=self.budget).contains(&body.len()) {
            return false;
        }
        self.budget -= body.len();
        out.probe();
        if let Some(guard) = guard {
            let exit = self.exit(out, call, guard, self.live[call]);
            let place = stock.memory_displacement64();
            bind::compare(out, &self.listing.instructions[entry], place, exit);
        }
        self.copy(out, call, &body);
        true
    }

    fn copy(&mut self, out: &mut Emitter, call: usize, body: &[usize]) {
        let listing = self.listing;
        let mut labels: BTreeMap<_, _> = (body.iter())
            .map(|&at| (at, if self.returns(at) { call + 1 } else { out.draft.add_label() }))
            .collect();
        for to in body.iter().flat_map(|at| successors(listing, *at)) {
            labels.entry(to).or_insert_with(|| self.exit(out, call, to, self.live[to]));
        }
        let mut copied = body.iter().filter(|at| !self.returns(**at)).peekable();
        while let Some(&at) = copied.next() {
            let stock = canonical(listing.instructions[at]);
            out.mark_fusion(&stock, copied.peek().map(|at| &listing.instructions[**at]));
            out.begin(labels[&at], &stock, self.live[at]);
            out.draft.add_origin(stock.ip32(), listing.instructions[call].next_ip32());
            if classify(&stock) == Class::Confinable {
                confine(out, &stock, listing.target(&stock).map(|to| labels[&to]));
            }
            out.finish();
            let following = copied.peek().map_or(call + 1, |at| labels[at]);
            if let Some(next) = listing.next(&stock).filter(|next| labels[next] != following) {
                out.keep_flags();
                branch::direct(out, ConditionCode::None, Some(labels[&next]));
            }
        }
        out.draft.add_origin(0, 0);
    }

    fn exit(&mut self, out: &mut Emitter, call: usize, target: usize, live: Live) -> usize {
        let label = out.draft.add_label();
        self.exits.push(Exit { label, call, target, live: Live { touched: Set::EMPTY, ..live } });
        label
    }

    /// Emits the exits that wait. Nothing may fall into them.
    pub fn emit_exits(&mut self, out: &mut Emitter) {
        for Exit { label, call, target, live } in self.exits.drain(..) {
            let stock = &self.listing.instructions[call];
            out.begin(label, stock, live);
            branch::call_direct(out, stock, Some(target));
            out.finish();
        }
    }

    /// The first instructions from `entry` that lead on to a return, with no loop among them.
    fn body(&self, entry: usize) -> Vec<usize> {
        let mut reached = BTreeSet::new();
        let mut pending = BTreeSet::from([entry]);
        while let Some(at) = pending.pop_first().filter(|_| reached.len() < MAX_BODY) {
            if at >= entry && self.can_copy(at) && reached.insert(at) {
                pending.extend(successors(self.listing, at));
            }
        }
        let mut body = BTreeSet::new();
        for &at in reached.iter().rev() {
            if self.returns(at) || successors(self.listing, at).any(|to| body.contains(&to)) {
                body.insert(at);
            }
        }
        let loops =
            |at: &usize| successors(self.listing, *at).any(|to| to <= *at && reached.contains(&to));
        // Compilers make the likely path the one that takes no conditional branch.
        let likely = std::iter::successors(Some(entry), |at| successors(self.listing, *at).next());
        let is_worth_it = !body.iter().any(loops)
            && likely.take_while(|at| body.contains(at)).any(|at| self.returns(at));
        body.into_iter().filter(|_| is_worth_it).collect()
    }

    fn can_copy(&self, at: usize) -> bool {
        let stock = &self.listing.instructions[at];
        let (next, target) = (self.listing.next(stock), self.listing.target(stock));
        let stays_here = match stock.flow_control() {
            FlowControl::Next => next.is_some(),
            FlowControl::UnconditionalBranch => target.is_some(),
            FlowControl::ConditionalBranch => next.and(target).is_some(),
            _ => false,
        };
        self.is_ordinary(stock)
            && (self.returns(at) || stays_here && !self.live[at].touched.has(Register::RSP))
    }

    fn is_ordinary(&self, stock: &Instruction) -> bool {
        matches!(classify(stock), Class::Confinable | Class::Vanishes)
            && !self.hints.is_patched(stock.ip()..stock.next_ip())
    }

    fn returns(&self, at: usize) -> bool {
        self.listing.instructions[at].code() == Code::Retnq
    }
}

/// The next instruction comes before a branch's target.
fn successors(listing: &Listing, at: usize) -> impl Iterator<Item = usize> {
    let stock = &listing.instructions[at];
    listing.next(stock).into_iter().chain(listing.target(stock))
}
