//! Holds every instruction that the verifier accepts against a second decoder, iced-x86.

// The check of one instruction is private, and a whole image for each of many millions is too slow.
#[path = "../../src/allow.rs"]
mod allow;
#[allow(dead_code)]
#[path = "../../src/instruction.rs"]
mod instruction;
#[path = "../../src/memo.rs"]
mod memo;
#[allow(dead_code)]
#[path = "../../src/operand.rs"]
mod operand;
#[path = "../../src/prefix.rs"]
mod prefix;
#[path = "../../src/slot.rs"]
mod slot;
#[path = "../../src/vex.rs"]
mod vex;

mod encodings;
mod operands;
mod oracle;

use bulkhead_verify::Rule;
use oracle::Oracle;

#[test]
fn the_whole_allow_list_is_reached_and_agrees() {
    let mut oracle = Oracle::new();
    for sweep in [encodings::legacy, encodings::vex, encodings::evex] {
        sweep(&mut |bytes| oracle.compare(bytes));
    }
    let mut missed = operands::allowed();
    println!("{} opcodes are allowed", missed.len());
    oracle.finish(1200);
    for opcode in oracle.opcodes.values() {
        assert!(missed.remove(&format!("{opcode:?}")), "{opcode:?} is accepted, but not listed");
    }
    assert!(missed.is_empty(), "never compared: {missed:?}");
}

#[test]
fn random_encodings_agree() {
    let mut oracle = Oracle::new();
    encodings::random(bulkhead_seeded::rounds(5_000_000), &mut |bytes| oracle.compare(bytes));
    oracle.finish(1000);
}

#[test]
fn only_the_two_register_lookup_joins_two_instructions() {
    let mut oracle = Oracle::new();
    for registers in 0..=u8::MAX {
        let (index, spare) = (registers >> 4, registers & 15);
        let rex = 0x40 | (spare / 8) << 2 | (index / 8) << 1;
        let load = [rex, 0x8b, (spare % 8) << 3 | 4, 0x85 | (index % 8) << 3, 0, 0, 0, 0];
        for (rex, modrm) in (0x40..=0x4f).flat_map(|rex| (0..=u8::MAX).map(move |it| (rex, it))) {
            oracle.compare(&[&load[..], &[rex, 0x01, modrm, 0, 0, 0, 0, 0]].concat());
        }
    }
    oracle.finish(1);
}
