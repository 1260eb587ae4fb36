use crate::{LIBZ, compile, function};
use bulkhead_abi::contract::Expr::{Cell, Const, OldCell};
use bulkhead_abi::contract::{Buffer, Effect, Expr, Flow, Operator, Param, Returns, Scalar};

fn binary(operator: Operator, a: Expr, b: Expr) -> Expr {
    Expr::Binary(operator, Box::new([a, b]))
}

fn buffer(flow: Flow, size: Expr, filled: Option<Expr>) -> Param {
    Param::Buffer(Buffer { flow, size, filled })
}

fn evaluate(expr: &Expr, params: &[i128]) -> i128 {
    let value = |expr| evaluate(expr, params);
    match expr {
        Const(value) => *value,
        Expr::Param(index) => params[usize::from(*index)],
        Expr::Binary(operator, of) => operator.apply(value(&of[0]), value(&of[1])).unwrap(),
        Expr::Choose(of) => value(&of[if value(&of[0]) != 0 { 1 } else { 2 }]),
        other => panic!("{other:?}"),
    }
}

#[test]
fn operators_mean_what_they_do_in_c() {
    for (text, expected) in [
        ("a + b * 2", -1),
        ("a - b - 1", 10),
        ("a / b", -1),
        ("a % b", 3),
        ("b % 3", -1),
        ("a ^ b", -5),
        ("~a", -8),
        ("-a", -7),
        ("!a + !!b", 1),
        ("a | 8 & 1", 7),
        ("a & 2 == 2", 1),
        ("a << 1 + 1", 28),
        ("b >> 1", -2),
        ("(a > b) + (a >= 7) + (a > 7) + (a < b) + (a != b)", 3),
        ("a && b", 1),
        ("a - 7 || b", 1),
        ("a || b && 0", 1),
        ("a ? 0 : b ? 2 : 3", 0),
        ("min(a, b) * max(a, b)", -28),
        ("a + 010 + 0X1Ful + sizeof(P) + sizeof(char *) + NULL", 70),
    ] {
        let folded =
            function(&format!("const a = 7; const b = -4; long f() [[on_fault({text})]];"));
        assert_eq!(folded.on_fault, Some(expected), "{text}");
        let late = function(&format!("long f(int a, int b) [[ensures({text})]];"));
        assert_eq!(evaluate(&late.ensures[0].0, &[7, -4]), expected, "{text}");
    }
}

#[test]
fn types_have_their_c_sizes() {
    use Scalar::*;
    let text = "typedef unsigned long int uLong; typedef u16 uint;
        extern float f(char, unsigned char, short int, unsigned, long unsigned const, long long,
                       uLong, uint, size_t, double);";
    let function = function(text);
    assert_eq!(
        function.params,
        [I8, U8, I16, U32, U64, I64, U64, U16, U64, F64].map(Param::Scalar)
    );
    assert_eq!(function.returns, Returns::Scalar(F32));
}

#[test]
fn sizes_count_elements() {
    let text = "typedef struct { int x; char y; } point;
        int f(int n, u16 *a [[out(n, filled: result)]], void *b [[in(n)]], point *c [[inout]]);";
    let doubled = |count| binary(Operator::Multiply, count, Const(2));
    let expected = [
        buffer(Flow::Out, doubled(Expr::Param(0)), Some(doubled(Expr::Result))),
        buffer(Flow::In, Expr::Param(0), None),
        buffer(Flow::InOut, Const(8), None),
    ];
    assert_eq!(function(text).params[1..], expected);
}

#[test]
fn an_inout_length_only_shrinks() {
    let out = function("int f(u8 *p [[out(*n)]], ulong *n [[inout]]);");
    assert_eq!(out.params[0], buffer(Flow::Out, Cell(1), Some(Cell(1))));
    let shrinks = (binary(Operator::LessOrEqual, Cell(1), OldCell(1)), "*n <= old(*n)".to_string());
    let signed = function("int f(u8 *p [[in(*n)]], int *n [[inout]]);");
    let stays_positive = (binary(Operator::LessOrEqual, Const(0), Cell(1)), "0 <= *n".into());
    assert_eq!(signed.ensures, [shrinks.clone(), stays_positive]);
    let partial = function("int f(u8 *p [[out(*n, filled: result)]], ulong *n [[inout]]);");
    assert_eq!(partial.ensures, [shrinks]);
}

#[test]
fn cells_are_read_from_the_side_that_owns_them() {
    let text =
        "int f(int *a [[in]], int *b [[out]], int *c [[out]]) [[ensures(*b /* n */\n< *a)]];";
    let function = function(text);
    let cell = |flow, needed| Param::Cell { scalar: Scalar::I32, flow, needed };
    assert_eq!(
        function.params,
        [cell(Flow::In, false), cell(Flow::Out, true), cell(Flow::Out, false)]
    );
    assert_eq!(function.ensures, [(binary(Operator::Less, Cell(1), OldCell(0)), "*b < *a".into())]);
}

#[test]
fn a_fault_has_a_value_only_if_one_is_written() {
    assert_eq!(function("int f(void);").on_fault, None);
    assert_eq!(function("void f(void);").on_fault, None);
    assert_eq!(function("void f(void) [[on_fault]];").on_fault, Some(0));
    assert_eq!(function("char *f(void) [[constant_string, on_fault(NULL)]];").on_fault, Some(0));
}

#[test]
fn a_note_keeps_its_value_unless_the_condition_holds() {
    let value = Expr::Choose(Box::new([Expr::Result, Const(5), Expr::Note { object: 1, note: 0 }]));
    let function = function("int f(int a, S *s [[object]]) [[sets(s->seen, 5, when: result)]];");
    assert_eq!(function.effects, [Effect::Set { object: 1, note: 0, value }]);
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let clean = compile(LIBZ);
    let file = tempfile::NamedTempFile::new().unwrap();
    for text in [
        LIBZ.replace('\n', "\r\n"),
        LIBZ.replace('\n', "\r"),
        format!("\u{feff}{LIBZ}"),
        LIBZ.replace('\n', " \n\n"),
        LIBZ.replace("    ", "\t").replace(", ", ",\u{a0}"),
        LIBZ.trim_end().into(),
    ] {
        std::fs::write(&file, text).unwrap();
        assert_eq!(bulkhead_contract::load(file.path()).unwrap(), clean);
    }
}

#[test]
fn the_examples_in_the_manual_compile() {
    let manual = include_str!("../../../../docs/contracts.md");
    let examples = manual.split("```c\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let libraries: Vec<_> = examples.map(|example| compile(example).library).collect();
    assert_eq!(libraries, ["libword.so.1", "libpack.so.2", "libwalk.so.1"]);
}
