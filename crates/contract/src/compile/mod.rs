//! From declarations to tables.

mod attributes;
mod buffers;
mod call;
mod callbacks;
mod expressions;
mod fields;
mod functions;
mod objects;
mod params;
mod pieces;
mod structs;

use crate::error::{Result, Span};
use crate::syntax::{Base, Declaration, File, Item, Name, Type};
use bulkhead_abi::contract::{Contract, Index, Scalar};
use std::cell::Cell;
use std::collections::HashMap;
use structs::Layout;

/// What the whole file declares.
#[derive(Default)]
struct Globals<'a> {
    constants: HashMap<&'a str, i128>,
    layouts: Vec<Layout<'a>>,
    layout_indexes: HashMap<&'a str, u16>,
    functions: HashMap<&'a str, (u16, &'a Declaration<'a>)>,
    /// Terms in all expressions so far.
    terms: Cell<usize>,
}

pub fn contract(file: &File) -> Result<Contract> {
    let mut globals = Globals::default();
    // A function may name its destructor before that is declared.
    for item in &file.items {
        if let Item::Function(function) = item {
            let index = next_index(globals.functions.len(), function.name.span, "functions")?;
            define(&mut globals.functions, function.name, (index, function))?;
        }
    }
    let mut functions = Vec::new();
    for item in &file.items {
        match item {
            Item::Constant(name, value) => {
                let help = "it means a function's result; choose another name";
                name.span.require(name.text != "result", "`result` cannot be a constant", help)?;
                let value = globals.constant(value)?;
                define(&mut globals.constants, *name, value)?;
            }
            Item::Struct(definition) => {
                let name = definition.name;
                let layout =
                    structs::layout(&globals, definition).map_err(|p| p.within(name.span))?;
                let index = next_index(globals.layouts.len(), name.span, "structs")?;
                define(&mut globals.layout_indexes, name, index)?;
                globals.layouts.push(layout);
            }
            Item::Function(function) => {
                let table = functions::function(&globals, function);
                functions.push(table.map_err(|problem| problem.within(function.name.span))?);
            }
        }
    }
    let structs = globals.layouts.into_iter().map(|layout| layout.table).collect();
    Ok(Contract { library: file.library.into(), structs, functions })
}

impl<'a> Globals<'a> {
    /// The struct that `ty` is, if its fields are known.
    fn layout(&self, ty: Type) -> Option<(u16, &Layout<'a>)> {
        let Type { base: Base::Struct(name), pointers: 0, .. } = ty else { return None };
        let index = *self.layout_indexes.get(name)?;
        Some((index, &self.layouts[usize::from(index)]))
    }

    fn size_of(&self, ty: Type) -> Option<u32> {
        stored_as(ty).map(Scalar::size).or_else(|| Some(self.layout(ty)?.1.table.size))
    }
}

/// The scalar that holds a number or a pointer.
fn stored_as(ty: Type) -> Option<Scalar> {
    if ty.is_pointer() { Some(Scalar::U64) } else { ty.scalar() }
}

fn next_index(count: usize, span: Span, things: &str) -> Result<u16> {
    span.at_most(count + 1, u16::MAX.into(), things)?;
    Ok(count as u16)
}

fn define<'a, T>(names: &mut HashMap<&'a str, T>, name: Name<'a>, value: T) -> Result<()> {
    match names.insert(name.text, value) {
        Some(_) => name.span.fail(format!("`{}` is declared twice", name.text), "remove one"),
        None => Ok(()),
    }
}

fn check_distinct<'a>(names: impl IntoIterator<Item = Name<'a>>) -> Result<()> {
    let mut seen = HashMap::new();
    let mut named = names.into_iter().filter(|name| !name.text.is_empty());
    named.try_for_each(|name| define(&mut seen, name, ()))
}

/// A parameter or a field. The parser keeps these lists short enough for an [`Index`].
fn find<'d, 'a>(list: &'d [Declaration<'a>], name: &str) -> Option<(Index, &'d Declaration<'a>)> {
    (0..).zip(list).find(|(_, declaration)| declaration.name.text == name)
}
