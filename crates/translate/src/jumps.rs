//! Finds where each indirect jump may lead. Only liveness uses the answer, so naming too many
//! targets costs speed and nothing else.

use crate::discover::{Listing, address_taken, is_stub};
use crate::functions::{self, Functions};
use crate::hints::Hints;
use crate::read::Program;
use crate::registers::Effects;
use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

/// How many instructions back to look for the one that set a register.
const LOOK_BACK: usize = 32;

/// A graph whose first nodes are the instructions. Each later node stands for a set of targets,
/// which keeps the number of edges linear.
pub struct Jumps {
    pub nodes: usize,
    pub edges: Vec<(u32, u32)>,
    /// Jumps that cannot be tail calls.
    pub switches: BTreeSet<usize>,
}

/// How a jump came by its target.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// A stored pointer: to a function, or to a label whose address is taken.
    Loaded,
    /// A table of offsets from its own start, which is given if it is certain.
    Table(Option<u64>),
    Computed,
    Unknown,
}

struct Resolver<'a> {
    program: &'a Program<'a>,
    listing: &'a Listing,
    functions: Functions,
    /// For each instruction, whether a direct branch leads to it.
    is_join: Vec<bool>,
    factory: InstructionInfoFactory,
    jumps: Jumps,
}

pub fn resolve(program: &Program, hints: &Hints, listing: &Listing) -> Jumps {
    let count = listing.instructions.len();
    let functions = functions::group(hints, listing);
    let mut is_join = vec![false; count];
    for target in listing.instructions.iter().filter_map(|it| listing.target(it)) {
        is_join[target] = true;
    }
    let nodes = count + 2 * functions.count;
    let jumps = Jumps { nodes, edges: Vec::new(), switches: BTreeSet::new() };
    let factory = InstructionInfoFactory::new();
    Resolver { program, listing, functions, is_join, factory, jumps }.run(hints)
}

impl Resolver<'_> {
    fn run(mut self, hints: &Hints) -> Jumps {
        let instructions = &self.listing.instructions;
        let origins: Vec<(usize, Origin)> = (0..instructions.len())
            .filter(|at| instructions[*at].code() == Code::Jmp_rm64 && !is_stub(&instructions[*at]))
            .map(|at| (at, self.origin(at)))
            .collect();
        let certain = origins.iter().filter_map(|(_, origin)| match origin {
            Origin::Table(start) => *start,
            _ => None,
        });
        let tables = self.offset_tables(&certain.collect());
        self.pointer_tables(hints);
        let computes_labels = self.taken_labels();

        let mut unbounded = vec![false; self.functions.count];
        for (at, origin) in origins {
            let function = self.functions.owner[at] as usize;
            let targets = match (origin, &tables) {
                (Origin::Table(Some(start)), Some(tables)) if tables.contains_key(&start) => {
                    self.jumps.switches.insert(at);
                    tables[&start]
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

    fn pointer_tables(&mut self, hints: &Hints) {
        for run in hints.pointers.chunk_by(|a, b| b.place - a.place == 8) {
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

    fn origin(&mut self, jump: usize) -> Origin {
        let instructions = &self.listing.instructions;
        let loaded = |source: &Instruction| match source.memory_base() {
            // A value on the stack may be one that the function computed.
            Register::RSP | Register::RBP if source.memory_index() == Register::None => {
                Origin::Unknown
            }
            _ => Origin::Loaded,
        };
        if instructions[jump].op0_kind() == OpKind::Memory {
            return loaded(&instructions[jump]);
        }
        let Some(at) = self.setter(jump, instructions[jump].op0_register()) else {
            return Origin::Unknown;
        };
        let setter = &instructions[at];
        let (a, b) = match setter.mnemonic() {
            Mnemonic::Mov if setter.op1_kind() == OpKind::Memory => return loaded(setter),
            Mnemonic::Add if setter.op1_kind() == OpKind::Register => {
                (setter.op0_register(), setter.op1_register())
            }
            Mnemonic::Lea if setter.is_ip_rel_memory_operand() => return Origin::Loaded,
            Mnemonic::Lea
                if setter.memory_displacement64() == 0 && setter.memory_index_scale() == 1 =>
            {
                (setter.memory_base(), setter.memory_index())
            }
            Mnemonic::Add | Mnemonic::Sub | Mnemonic::Lea => return Origin::Computed,
            _ => return Origin::Unknown,
        };
        self.table(at, a, b).or_else(|| self.table(at, b, a)).unwrap_or(Origin::Computed)
    }

    /// Matches `movsxd offset, [base + index*4]` ahead of the instruction that adds the two.
    fn table(&mut self, sum: usize, offset: Register, base: Register) -> Option<Origin> {
        let at = self.setter(sum, offset)?;
        let load = &self.listing.instructions[at];
        let base_setter = self.setter(sum, base);
        let matches = load.code() == Code::Movsxd_r64_rm32
            && (load.memory_base(), load.memory_index_scale()) == (base, 4)
            && load.memory_displacement64() == 0
            && base_setter.is_none_or(|setter| setter < at);
        let start = base_setter
            .and_then(|setter| address_taken(self.program, &self.listing.instructions[setter]));
        matches.then_some(Origin::Table(start))
    }

    /// The last instruction before `user` to change `register`, if only one path leads from it.
    fn setter(&mut self, user: usize, register: Register) -> Option<usize> {
        for at in (user.saturating_sub(LOOK_BACK)..user).rev() {
            let instruction = &self.listing.instructions[at];
            let is_call = instruction.is_call_near() || instruction.is_call_near_indirect();
            if self.is_join[at + 1] || self.listing.next(instruction) != Some(at + 1) || is_call {
                return None;
            }
            if Effects::of(instruction, &mut self.factory).changes.has(register) {
                return Some(at);
            }
        }
        None
    }
}
