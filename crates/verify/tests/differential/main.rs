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
mod oracle;

use bulkhead_verify::Rule;
use oracle::Oracle;

#[test]
fn legacy_encodings_agree() {
    let mut oracle = Oracle::new();
    encodings::legacy(&mut |bytes| oracle.compare(bytes));
    oracle.finish(500);
}

#[test]
fn vex_encodings_agree() {
    let mut oracle = Oracle::new();
    encodings::vex(&mut |bytes| oracle.compare(bytes));
    oracle.finish(400);
}

#[test]
fn evex_encodings_agree() {
    let mut oracle = Oracle::new();
    encodings::evex(&mut |bytes| oracle.compare(bytes));
    oracle.finish(500);
}

#[test]
fn random_encodings_agree() {
    let mut oracle = Oracle::new();
    encodings::random(bulkhead_seeded::rounds(5_000_000), &mut |bytes| oracle.compare(bytes));
    oracle.finish(1000);
}
