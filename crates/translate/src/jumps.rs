//! Finds where each indirect jump may lead. Only liveness uses the answer, so naming too many
//! targets costs speed and nothing else.

use crate::discover::{Listing, address_taken};
use crate::functions::{self, Functions};
use crate::hints::{Hints, Pointer};
use crate::origin::{self, Origin};
use crate::read::Program;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

/// A graph whose first nodes are the instructions. Each later node stands for a set of targets,
/// which keeps the number of edges linear.
pub struct Jumps {
    pub nodes: usize,
    pub edges: Vec<(u32, u32)>,
    /// Jumps that cannot be tail calls.
    pub switches: BTreeSet<usize>,
}

struct Resolver<'a> {
    program: &'a Program<'a>,
    hints: &'a Hints,
    listing: &'a Listing,
    functions: Functions,
    jumps: Jumps,
}

pub fn resolve(program: &Program, hints: &Hints, listing: &Listing) -> Jumps {
    let count = listing.instructions.len();
    let functions = functions::group(hints, listing);
    let nodes = count + 2 * functions.count;
    let jumps = Jumps { nodes, edges: Vec::new(), switches: BTreeSet::new() };
    Resolver { program, hints, listing, functions, jumps }.run()
}

impl Resolver<'_> {
    fn run(mut self) -> Jumps {
        let instructions = &self.listing.instructions;
        let origins = origin::trace(self.program, self.listing);
        let certain = origins.iter().filter_map(|(_, origin)| match origin {
            Origin::Table(start) => *start,
            _ => None,
        });
        let tables = self.offset_tables(&certain.collect());
        let arrays = origins.iter().filter_map(|(_, origin)| match origin {
            Origin::Array(start) => Some(*start),
            _ => None,
        });
        self.pointer_tables(&arrays.collect());
        let computes_labels = self.taken_labels();

        let mut unbounded = vec![false; self.functions.count];
        for (at, origin) in origins {
            let function = self.functions.owner[at] as usize;
            let targets = match (origin, &tables) {
                (Origin::Table(Some(start)), Some(tables)) if tables.contains_key(&start) => {
                    self.jumps.switches.insert(at);
                    tables[&start]
                }
                (Origin::Array(start), Some(_)) => {
                    if self.holds_own_label(start, at) {
                        self.jumps.switches.insert(at);
                    }
                    self.labels_of(at)
                }
                (Origin::Loaded, Some(_)) => self.labels_of(at),
                (Origin::Table(None) | Origin::Unknown, Some(_)) if !computes_labels[function] => {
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
        self.listing.instructions.len() + 2 * self.functions.owner[at] as usize
    }

    /// The node for every instruction of the function around an instruction.
    fn whole_of(&self, at: usize) -> usize {
        self.labels_of(at) + 1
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
    fn offset_tables(&mut self, certain: &BTreeSet<u64>) -> Option<BTreeMap<u64, usize>> {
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

    fn offsets(&self, start: u64, certain: &BTreeSet<u64>) -> Vec<usize> {
        let end = certain.range(start.saturating_add(1)..).next().map_or(u64::MAX, |next| *next);
        let (entries, _) = self.program.bytes_at(start).as_chunks();
        entries
            .iter()
            .take(((end - start) / 4) as usize)
            .map(|entry| start.wrapping_add_signed(i32::from_le_bytes(*entry).into()))
            // An unreachable case may point just past the last instruction.
            .take_while(|target| {
                (0..=15).any(|back| self.listing.find(target.wrapping_sub(back)).is_some())
            })
            .filter_map(|target| self.listing.find(target))
            .collect()
    }

    fn holds_own_label(&self, place: u64, user: usize) -> bool {
        let Functions { owner, is_entry, .. } = &self.functions;
        let word = self.program.bytes_at(place).first_chunk();
        let label = word.and_then(|word| self.listing.find(u64::from_le_bytes(*word)));
        // Outside frames, a function's start cannot be told from a label.
        label.is_some_and(|label| owner[label] == owner[user] && !is_entry[label])
            && self.hints.frame_at(self.listing.instructions[user].ip()).is_some()
    }

    fn pointer_tables(&mut self, starts: &BTreeSet<u64>) {
        let adjoin =
            |a: &Pointer, b: &Pointer| b.place - a.place == 8 && !starts.contains(&b.place);
        for run in self.hints.pointers.chunk_by(adjoin) {
            let targets: Vec<_> =
                run.iter().filter_map(|pointer| self.listing.find(pointer.target)).collect();
            if targets.iter().any(|target| !self.functions.is_entry[*target]) {
                self.add_table(&targets);
            }
        }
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
