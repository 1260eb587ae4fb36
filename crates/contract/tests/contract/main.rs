mod errors;
mod fuzz;
mod language;
mod libz;
mod promises;

use bulkhead_abi::contract::{Contract, Function};

const LIBZ: &str = include_str!("../../../../contracts/libz.contract");

/// Declarations that the small cases share.
const PRELUDE: &str = "library \"libtest.so.1\";
struct S {
    const u8 *src [[in(left), cursor]]; uint left; u8 *dst [[out(room), cursor]]; uint room;
    int mode [[inout]]; int code [[out]]; int own [[host]]; void *state [[state]];
} [[notes(seen), loans(slot)]];
struct R { int size [[in]]; int done [[out]]; };
struct P { char a; long b; };
void end(S *s [[destroys]]);
";

/// Compiles a contract that must be valid, and checks its tables.
#[track_caller]
fn compile(text: &str) -> Contract {
    let contract = bulkhead_contract::compile(text, "test.contract");
    let contract = contract.unwrap_or_else(|error| panic!("{error}"));
    promises::check(&contract);
    contract
}

/// The last function of `text`.
#[track_caller]
fn function(text: &str) -> Function {
    compile(&format!("{PRELUDE}{text}")).functions.pop().unwrap()
}
