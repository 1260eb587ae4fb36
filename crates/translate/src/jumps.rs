//! Finds where each indirect jump may lead. Naming too many targets
//! costs speed and nothing else.

use crate::discover::{Listing, address_taken};
use crate::functions::Functions;
use crate::hints::{Hints, Pointer};
use crate::origin::{self, Origin, Table};
use crate::read::Program;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

/// The most bytes of null entries in an array of labels. Words that lie further from one only look
/// like labels.
const MAX_HOLE: u64 = 32 << 10;

/// A graph whose first nodes are the instructions. Each later node stands for a set of targets,
/// which keeps the number of edges linear.
#[derive(Default)]
pub struct Jumps {
    pub nodes: usize,
    pub edges: Vec<(u32, u32)>,
    /// Jumps that cannot be tail calls.
    pub switches: BTreeSet<usize>,
    /// The jumps through tables of offsets.
    pub tables: Vec<(usize, Table)>,
}

struct Resolver<'a> {
    program: &'a Program<'a>,
    hints: &'a Hints,
    listing: &'a Listing,
    functions: &'a Functions,
    jumps: Jumps,
}

pub fn resolve(
    program: &Program,
    hints: &Hints,
    listing: &Listing,
    functions: &Functions,
) -> Jumps {
    let nodes = listing.instructions.len() + 3 * functions.count;
    let jumps = Jumps { nodes, ..Jumps::default() };
    Resolver { program, hints, listing, functions, jumps }.run()
}

/// Where each entry leads, of the table of offsets that has these bytes.
pub fn offset_targets(start: u64, bytes: &[u8]) -> impl Iterator<Item = u64> {
    let offsets = bytes.as_chunks().0.iter().map(|entry| i32::from_le_bytes(*entry));
    offsets.map(move |offset| start.wrapping_add_signed(offset.into()))
}

impl Resolver<'_> {
    fn run(mut self) -> Jumps {
        let instructions = &self.listing.instructions;
        let origins = origin::trace(self.program, self.listing);
        let mut certain = BTreeMap::new();
        let mut arrays = BTreeSet::new();
        for (at, origin) in &origins {
            match *origin {
                Origin::Table(Table { start: Some(start), length, .. }) => {
                    let longest = certain.entry(start).or_insert(0);
                    *longest = length.unwrap_or(u64::MAX).max(*longest);
                }
                Origin::Array(start) => drop(arrays.insert((self.functions.owner[*at], start))),
                _ => {}
            }
        }
        let tables = self.offset_tables(&certain);
        let arrays = self.pointer_tables(&arrays);
        let computes_labels = self.taken_labels();

        let mut unbounded = vec![false; self.functions.count];
        for (at, origin) in origins {
            let function = self.functions.owner[at] as usize;
            let targets = match (origin, &tables) {
                (Origin::Table(table @ Table { start: Some(start), .. }), Some(tables))
                    if tables.contains_key(&start) =>
                {
                    self.jumps.switches.insert(at);
                    self.jumps.tables.push((at, table));
                    tables[&start]
                }
                (Origin::Array(start), Some(_))
                    if arrays.get(&start).is_some_and(|first| self.is_label(*first, at)) =>
                {
                    self.jumps.switches.insert(at);
                    self.arrays_of(at)
                }
                (Origin::Array(_) | Origin::Loaded, Some(_)) => self.labels_of(at),
                (Origin::Table(Table { start: None, .. }) | Origin::Unknown, Some(_))
                    if !computes_labels[function] =>
                {
                    if origin != Origin::Unknown {
                        self.jumps.switches.insert(at);
                    }
                    self.labels_of(at)
                }
                _ => {
                    unbounded[function] = true;
                    self.whole_of(at)
                }
            };
            self.link(at, targets);
        }
        for at in 0..instructions.len() {
            if unbounded[self.functions.owner[at] as usize] {
                self.link(self.whole_of(at), at);
            }
        }
        self.jumps
    }

    /// The node for every label and table of the function around an instruction.
    fn labels_of(&self, at: usize) -> usize {
        self.listing.instructions.len() + 3 * self.functions.owner[at] as usize
    }

    /// The node for every instruction of the function around an instruction.
    fn whole_of(&self, at: usize) -> usize {
        self.labels_of(at) + 1
    }

    /// The node for the arrays of labels that the function around an instruction jumps through.
    fn arrays_of(&self, at: usize) -> usize {
        self.labels_of(at) + 2
    }

    fn link(&mut self, from: usize, to: usize) {
        self.jumps.edges.push((from as u32, to as u32));
    }

    /// Adds a node for a table, which belongs to each function that it leads into.
    fn add_table(&mut self, targets: &[usize]) -> usize {
        let node = self.jumps.nodes;
        self.jumps.nodes += 1;
        for &target in targets {
            self.link(node, target);
            if !self.functions.is_entry[target] {
                self.link(self.labels_of(target), node);
            }
        }
        node
    }

    /// Reads whatever looks like a table of offsets. `None` if they overlap too much to finish.
    fn offset_tables(&mut self, certain: &BTreeMap<u64, u64>) -> Option<BTreeMap<u64, usize>> {
        let mut budget = self.program.file.len();
        let mut tables = BTreeMap::new();
        for (at, instruction) in self.listing.instructions.iter().enumerate() {
            let Some(start) = address_taken(self.program, instruction) else { continue };
            if let Entry::Vacant(unread) = tables.entry(start) {
                let targets = self.offsets(start, certain);
                budget = budget.checked_sub(targets.len())?;
                if targets.is_empty() {
                    continue;
                }
                unread.insert(self.add_table(&targets));
            }
            self.link(self.labels_of(at), tables[&start]);
        }
        Some(tables)
    }

    fn offsets(&self, start: u64, certain: &BTreeMap<u64, u64>) -> Vec<usize> {
        let end = certain.range(start.saturating_add(1)..).next().map_or(u64::MAX, |next| *next.0);
        let length = certain.get(&start).copied().filter(|length| *length != u64::MAX);
        offset_targets(start, self.program.bytes_at(start))
            .take(length.unwrap_or((end - start) / 4) as usize)
            // An unreachable case may point just past the last instruction.
            .take_while(|target| {
                length.is_some()
                    || (0..=15).any(|back| self.listing.find(target.wrapping_sub(back)).is_some())
            })
            .filter_map(|target| self.listing.find(target))
            .collect()
    }

    /// Whether an instruction lies inside the same function as `user`.
    fn is_label(&self, label: usize, user: usize) -> bool {
        let Functions { owner, is_entry, .. } = self.functions;
        // Outside frames, a function's start cannot be told from a label.
        owner[label] == owner[user]
            && !is_entry[label]
            && self.hints.frame_at(self.listing.instructions[user].ip()).is_some()
    }

    /// Takes the start of each array that a function jumps through, and returns the first entry of
    /// each array that holds labels.
    fn pointer_tables(&mut self, uses: &BTreeSet<(u32, u64)>) -> BTreeMap<u64, usize> {
        let starts: BTreeSet<u64> = uses.iter().map(|(_, start)| *start).collect();
        let adjoin =
            |a: &Pointer, b: &Pointer| b.place - a.place == 8 && !starts.contains(&b.place);
        let mut known = uses.clone();
        let mut firsts = BTreeMap::new();
        for run in self.hints.pointers.chunk_by(adjoin) {
            let targets: Vec<_> =
                run.iter().filter_map(|pointer| self.listing.find(pointer.target)).collect();
            if targets.iter().all(|target| self.functions.is_entry[*target]) {
                continue;
            }
            let node = self.add_table(&targets);
            let (start, last) = (run[0].place, run[run.len() - 1].place);
            firsts.insert(start, targets[0]);
            for target in targets {
                let function = self.functions.owner[target];
                let near = start.saturating_sub(MAX_HOLE)..last.saturating_add(MAX_HOLE);
                if known.range((function, near.start)..(function, near.end)).next().is_some() {
                    known.insert((function, last));
                    self.link(self.arrays_of(target), node);
                }
            }
        }
        firsts
    }

    /// Returns, for each function, whether its code takes the address of one of its own labels.
    fn taken_labels(&mut self) -> Vec<bool> {
        let mut takes = vec![false; self.functions.count];
        for (at, instruction) in self.listing.instructions.iter().enumerate() {
            let address = address_taken(self.program, instruction);
            let Some(label) = address.and_then(|it| self.listing.find(it)) else { continue };
            let function = self.functions.owner[label];
            takes[function as usize] |= function == self.functions.owner[at];
            if !self.functions.is_entry[label] {
                self.link(self.labels_of(label), label);
            }
        }
        takes
    }
}
