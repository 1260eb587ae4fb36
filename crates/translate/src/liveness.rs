//! Finds the registers and flags whose values are still needed at each instruction.
//!
//! No register is free by convention: compilers and people keep values in any register across a
//! direct call that they know leaves it alone. So the analysis follows direct calls, and assumes
//! the ABI only where the other side is unknown. A backward pass sums up each point as far as its
//! function's return, and a forward pass carries in what the callers need after that.

use crate::discover::{Listing, address_taken};
use crate::functions::Functions;
use crate::graph::Graph;
use crate::hints::Hints;
use crate::jumps::Jumps;
use crate::read::Program;
use crate::registers::{Effects, Set};
use crate::spoil;
use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register,
};

const STATIC_CHAIN: Set = Set::of(&[Register::R10]).assumed();

#[derive(Clone, Copy)]
pub struct Live {
    pub before: Set,
    /// What would be live before it, if everything were needed after its function returns.
    pub at_risk: Set,
    /// Wherever control goes next. For a call, that is the callee.
    pub after: Set,
    /// Every register that the instruction reads or changes.
    pub touched: Set,
}

impl Live {
    /// For code that stands for no stock instruction.
    pub const fn throughout(live: Set) -> Self {
        Self { before: live, at_risk: live, after: live, touched: Set::EMPTY }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Summary {
    /// Read before the function returns.
    needed: Set,
    /// May keep its value until the function returns.
    kept: Set,
}

impl Summary {
    fn live(self, after_return: Set) -> Set {
        self.needed | self.kept & after_return
    }
}

#[derive(Clone, Copy, Default)]
struct Node {
    effects: Effects,
    /// What code that the analysis cannot see may read, and what it destroys.
    passed: Set,
    clobbered: Set,
    callee: Option<u32>,
    /// Where the analysis stands: at this node, and over its successors.
    before: Summary,
    successors: Summary,
}

pub fn analyse(
    program: &Program,
    hints: &Hints,
    listing: &Listing,
    functions: &Functions,
    jumps: &Jumps,
) -> Vec<Live> {
    let mut factory = InstructionInfoFactory::new();
    let mut nodes = vec![Node::default(); jumps.nodes];
    let mut edges = jumps.edges.clone();
    let mut calls = Vec::new();
    for (at, instruction) in listing.instructions.iter().enumerate() {
        nodes[at] = describe(hints, listing, jumps, at, &mut factory);
        let edge = |to: usize| (at as u32, to as u32);
        edges.extend(listing.next(instruction).map(edge));
        let list = if instruction.is_call_near() { &mut calls } else { &mut edges };
        list.extend(listing.target(instruction).map(edge));
    }

    let reversed = |edges: &[(u32, u32)]| Graph::new(jumps.nodes, edges.iter().map(|e| (e.1, e.0)));
    let (predecessors, callers) = (reversed(&edges), reversed(&calls));
    let own = |at: usize| (nodes[at].effects, nodes[at].clobbered);
    let spoiled = spoil::find(listing, &predecessors, &callers, own);
    for &(call, callee) in &calls {
        nodes[call as usize].clobbered = spoiled[callee as usize];
    }
    summarise(&mut nodes, &predecessors, &callers);

    let mut after_return = vec![Set::EMPTY; nodes.len()];
    let mut restores_r10 = vec![false; functions.count];
    for (instruction, function) in listing.instructions.iter().zip(&functions.owner) {
        restores_r10[*function as usize] |=
            instruction.code() == Code::Pop_r64 && instruction.op0_register() == Register::R10;
    }
    let taken = listing.instructions.iter().filter_map(|it| address_taken(program, it));
    for at in taken.filter_map(|address| listing.find(address)) {
        if is_tls_resolver(&listing.instructions[at..], &nodes[at..]) {
            after_return[at] = Set::REGISTERS;
        }
    }
    carry_in(&nodes, &Graph::new(nodes.len(), edges.iter().copied()), &mut after_return);

    let live = |(at, instruction): (usize, &Instruction)| {
        let Node { before, effects, .. } = nodes[at];
        let mut after = after(&nodes, at).live(after_return[at]);
        if instruction.code() == Code::Jmp_rm64 && instruction.op0_register() == Register::RAX {
            // A jump's own target is no result, and no count of vector arguments.
            after = after - Set::of(&[Register::RAX]).assumed();
        }
        // Clang's `preserve_most` saves it, even for callers that are unseen.
        if instruction.mnemonic() == Mnemonic::Ret && restores_r10[functions.owner[at] as usize] {
            after |= STATIC_CHAIN;
        }
        Live {
            before: before.live(after_return[at]),
            at_risk: before.live(Set::ALL),
            after,
            touched: effects.reads | effects.changes,
        }
    };
    listing.instructions.iter().enumerate().map(live).collect()
}

fn describe(
    hints: &Hints,
    listing: &Listing,
    jumps: &Jumps,
    at: usize,
    factory: &mut InstructionInfoFactory,
) -> Node {
    let instruction = &listing.instructions[at];
    let mut node = Node { effects: Effects::of(instruction, factory), ..Node::default() };
    match instruction.flow_control() {
        FlowControl::Call if instruction.is_call_near() => {
            node.callee = listing.target(instruction).map(|callee| callee as u32);
            // A landing pad may read them, though no edge leads there.
            node.passed = Set::CALLEE_SAVED;
        }
        FlowControl::IndirectCall => {
            // A TLS descriptor's resolver is reached by `call [rax]`, and keeps all else.
            let may_keep = hints.uses_tls_descriptors && names(instruction, Register::RAX, 0);
            node.clobbered = if may_keep { Set::FLAGS } else { Set::ALL };
            node.passed = arguments(hints, instruction) | Set::CALLEE_SAVED;
            if may_keep {
                node.passed |= Set::of(&[Register::RAX]);
            }
        }
        FlowControl::IndirectBranch if !jumps.switches.contains(&at) => {
            node.passed = arguments(hints, instruction) | Set::CALLEE_SAVED;
        }
        FlowControl::Return => {
            let is_jump = listing.instructions[..at].last().is_some_and(sets_return_address);
            node.passed =
                if is_jump { Set::REGISTERS } else { Set::RESULTS.assumed() | Set::CALLEE_SAVED };
            node.successors.kept = Set::ALL;
        }
        _ => {}
    }
    node
}

/// What an indirect call or jump may pass to a function.
fn arguments(hints: &Hints, branch: &Instruction) -> Set {
    let mut arguments = Set::ARGUMENTS.assumed();
    if hints.import(branch).is_some() {
        // The loader's lazy binding destroys it, so no linked function can expect it.
        arguments = arguments - STATIC_CHAIN;
    }
    if [branch.op0_register(), branch.memory_base()].contains(&Register::RAX) {
        // An address is no count of vector arguments.
        arguments = arguments - Set::of(&[Register::RAX]);
    }
    arguments
}

fn sets_return_address(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Push
        || instruction.code() == Code::Mov_rm64_r64 && names(instruction, Register::RSP, 0)
}

fn names(instruction: &Instruction, base: Register, displacement: u64) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && (instruction.memory_base(), instruction.memory_index()) == (base, Register::None)
        && instruction.memory_displacement64() == displacement
}

/// Whether a function starts by reading a TLS descriptor's argument, at `[rax+8]`.
fn is_tls_resolver(instructions: &[Instruction], nodes: &[Node]) -> bool {
    for (instruction, node) in instructions.iter().zip(nodes).take(8) {
        if instruction.code() == Code::Mov_r64_rm64 && names(instruction, Register::RAX, 8) {
            return true;
        }
        if node.effects.changes.has(Register::RAX)
            || instruction.flow_control() != FlowControl::Next
        {
            break;
        }
    }
    false
}

/// The summary just after a node's own operands are read and written.
fn after(nodes: &[Node], at: usize) -> Summary {
    let node = &nodes[at];
    let unseen = Summary { needed: Set::EMPTY, kept: Set::ALL };
    let callee = node.callee.map_or(unseen, |callee| nodes[callee as usize].before);
    Summary {
        needed: node.passed | callee.live(node.successors.needed - node.clobbered),
        kept: callee.kept & (node.successors.kept - node.clobbered),
    }
}

/// Sets only grow, so a node is visited a bounded number of times for each edge.
fn summarise(nodes: &mut [Node], predecessors: &Graph, callers: &Graph) {
    let mut pending: Vec<u32> = (0..nodes.len() as u32).collect();
    while let Some(at) = pending.pop() {
        let (Summary { needed, kept }, node) = (after(nodes, at as usize), &mut nodes[at as usize]);
        let Effects { reads, kills, .. } = node.effects;
        let before = Summary { needed: reads | (needed - kills), kept: kept - kills };
        if std::mem::replace(&mut node.before, before) == before {
            continue;
        }
        for &predecessor in predecessors.neighbours(at) {
            let successors = &mut nodes[predecessor as usize].successors;
            successors.needed |= before.needed;
            successors.kept |= before.kept;
        }
        pending.extend(predecessors.neighbours(at).iter().chain(callers.neighbours(at)));
    }
}

fn carry_in(nodes: &[Node], successors: &Graph, after_return: &mut [Set]) {
    let mut pending: Vec<u32> = (0..nodes.len() as u32).rev().collect();
    while let Some(at) = pending.pop() {
        let (node, own) = (&nodes[at as usize], after_return[at as usize]);
        // A static chain is set for one call, after any others.
        let live = node.successors.live(own) - node.clobbered - STATIC_CHAIN;
        let call = node.callee.map(|callee| (callee, live));
        for (to, live) in successors.neighbours(at).iter().map(|to| (*to, own)).chain(call) {
            if live - after_return[to as usize] != Set::EMPTY {
                after_return[to as usize] |= live;
                pending.push(to);
            }
        }
    }
}
