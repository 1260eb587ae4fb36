//! The bundled contracts, and libz's against the system's library and header.

use crate::promises;
use bulkhead_abi::contract::{Contract, Function, Life, Param, Returns, Scalar};
use bulkhead_contract::{bundled, bundled_names};
use object::{Object, ObjectSymbol, SymbolKind};
use std::collections::BTreeSet;
use std::process::Command;

fn libz() -> Contract {
    bundled("libz.so.1").unwrap().unwrap()
}

fn cc(arguments: &[&str]) -> String {
    let output = Command::new("cc").args(arguments).output().expect("these tests need cc");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn check_against_header(code: &str) {
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    let includes = "#include <stddef.h>\n#include <stdint.h>\n#include <zlib.h>\n";
    std::fs::write(&file, format!("{includes}{code}")).unwrap();
    let path = file.path().to_str().unwrap();
    cc(&["-fsyntax-only", "-Werror", "-Wconversion", "-D_LARGEFILE64_SOURCE", path]);
}

#[test]
fn every_bundled_file_compiles_under_a_name_of_its_own() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../../contracts");
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.extension().is_some_and(|it| it == "contract"));
    let names = BTreeSet::from_iter(bundled_names());
    assert_eq!(names.len(), files.count());
    for name in names {
        let contract = bundled(name).unwrap().unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(contract.library, name);
        promises::check(&contract);
    }
    assert!(bundled("libz.so.2").is_none());
}

#[test]
fn covers_every_export_but_the_file_functions() {
    let bytes = std::fs::read(cc(&["-print-file-name=libz.so.1"]).trim()).unwrap();
    let library = object::File::parse(&*bytes).unwrap();
    let code = library.dynamic_symbols().filter(|it| it.kind() == SymbolKind::Text);
    let names = code.filter(ObjectSymbol::is_definition).map(|it| it.name().unwrap());
    let mut missing: BTreeSet<_> = names.filter(|name| !name.starts_with("gz")).collect();
    assert!(missing.contains("inflateBack"));
    for function in &libz().functions {
        missing.remove(function.name.as_str());
    }
    assert_eq!(missing, BTreeSet::new());
}

#[test]
fn structs_are_laid_out_as_the_c_compiler_does() {
    let mut code = String::new();
    for layout in libz().structs {
        let name = layout.name.trim_end_matches("_in").trim_end_matches("_out");
        code += &format!("_Static_assert(sizeof({name}) == {}, \"size\");\n", layout.size);
        for field in &layout.fields {
            let (member, offset, size) = (&field.name, field.offset, field.scalar.size());
            code += &format!(
                "_Static_assert(offsetof({name}, {member}) == {offset} && \
                 sizeof((({name} *)0)->{member}) == {size}, \"{member}\");\n"
            );
        }
    }
    assert_eq!(code.lines().count(), (1 + 14) + 2 * (1 + 13));
    check_against_header(&code);
}

fn c_type(scalar: Scalar) -> String {
    format!("{}int{}_t", if scalar.value(u64::MAX) < 0 { "" } else { "u" }, 8 * scalar.size())
}

/// A function with the contract's types that calls the header's.
fn caller(function: &Function) -> String {
    let types = function.params.iter().map(|param| match param {
        Param::Scalar(scalar) => c_type(*scalar),
        Param::Cell { scalar, .. } => c_type(*scalar) + " *",
        _ => "void *".into(),
    });
    let params: Vec<_> = types.enumerate().map(|(n, ty)| format!("{ty} p{n}")).collect();
    let arguments: Vec<_> = (0..params.len()).map(|n| format!("p{n}")).collect();
    let call = format!("{}({})", function.name, arguments.join(", "));
    let body = match function.returns {
        Returns::Scalar(it) => {
            format!("_Static_assert(_Generic({call}, {}: 1), \"result\"); {call};", c_type(it))
        }
        _ => format!("const void *result = {call}; (void)result;"),
    };
    format!("void call_{}({}) {{ {body} }}\n", function.name, params.join(", "))
}

#[test]
fn signatures_agree_with_the_header() {
    check_against_header(&libz().functions.iter().map(caller).collect::<String>());
}

#[test]
fn no_failure_value_looks_like_success_or_a_retry() {
    for function in libz().functions {
        let name = function.name.as_str();
        // A copy of a bad stream fails as it does natively, with Z_STREAM_ERROR.
        let creates = |param: &Param| match param {
            Param::Object(object) => matches!(object.life, Life::Create { copy_of: None, .. }),
            _ => false,
        };
        let expected = match function.returns {
            _ if name == "inflateCodesUsed" => Some(u64::MAX.into()),
            Returns::Scalar(Scalar::I32) if function.params.iter().any(creates) => Some(-4),
            Returns::Scalar(Scalar::I32) if name.contains("compress") => Some(-4),
            Returns::Scalar(Scalar::I32) => Some(-2),
            _ => None,
        };
        assert_eq!(function.on_fault, expected, "{name}");
    }
}
