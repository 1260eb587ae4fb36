//! Lays out structs as C does, and tells objects, records and plain data apart.

use super::fields::Fields;
use super::{Globals, attributes, check_distinct, stored_as};
use crate::error::Result;
use crate::syntax::{self, Attribute, Base, Declaration, Name, Node};
use bulkhead_abi::contract::{
    Allocator, Field, Index, MAX_KEPT, MAX_NOTES, MAX_STRUCT_SIZE, Role, Struct,
};
use std::cell::OnceCell;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It has a `state` field.
    Object,
    /// Its fields have attributes, and an object can keep it.
    Record,
    /// Numbers with no attributes, which cross as a buffer.
    Plain,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LoanKind {
    Scratch,
    Record,
}

pub struct Layout<'a> {
    pub kind: Kind,
    pub table: Struct,
    pub fields: &'a [Declaration<'a>],
    pub notes: Vec<Name<'a>>,
    pub loans: Vec<Name<'a>>,
    /// Each loan's first use decides its kind.
    pub loan_kinds: [OnceCell<LoanKind>; MAX_KEPT],
}

pub fn layout<'a>(globals: &Globals, definition: &'a syntax::Struct<'a>) -> Result<Layout<'a>> {
    let syntax::Struct { name, fields, attributes } = definition;
    name.span.require(!fields.is_empty(), "this struct has no fields", "list them as C does")?;
    let kind = kind(fields)?;
    let mut table = place(*name, fields)?;
    let scope = Fields { globals, list: fields, kind };
    for (field, declaration) in table.fields.iter_mut().zip(fields) {
        field.role = scope.role(declaration)?;
    }

    attributes::check(attributes, &["allocator", "notes", "loans"], &[])?;
    let (mut notes, mut loans) = (Vec::new(), Vec::new());
    for attribute in attributes {
        let help = "mark the library's private pointer `[[state]]`";
        attribute.span().require(kind == Kind::Object, "only an object can have this", help)?;
        match attribute.name.text {
            "notes" => notes = names(attribute, MAX_NOTES)?,
            "loans" => loans = names(attribute, MAX_KEPT)?,
            _ => table.allocator = Some(allocator(attribute, &scope)?),
        }
    }
    check_distinct(fields.iter().map(|field| field.name).chain([&notes[..], &loans].concat()))?;
    Ok(Layout { kind, table, fields, notes, loans, loan_kinds: Default::default() })
}

fn kind(fields: &[Declaration]) -> Result<Kind> {
    let mut states = fields.iter().filter_map(|field| field.attribute("state"));
    let plain = |field: &Declaration| field.attributes.is_empty() && !field.ty.is_pointer();
    match (states.next(), states.next()) {
        (_, Some(second)) => second.span().fail("an object has one `state`", "mark this `host`"),
        (Some(_), None) => Ok(Kind::Object),
        _ if fields.iter().all(plain) => Ok(Kind::Plain),
        _ => Ok(Kind::Record),
    }
}

fn place(name: Name, declarations: &[Declaration]) -> Result<Struct> {
    let (mut end, mut alignment) = (0u32, 1);
    let mut fields = Vec::new();
    for Declaration { name, ty, .. } in declarations {
        let help = "for a nested struct, list its fields in its place";
        let unsupported = || name.span.problem("a field must be a number or a pointer", help);
        let scalar = stored_as(*ty).ok_or_else(unsupported)?;
        let offset = end.next_multiple_of(scalar.size());
        end = offset + scalar.size();
        alignment = alignment.max(scalar.size());
        fields.push(Field { name: name.text.into(), offset, scalar, role: Role::Host });
    }
    let size = end.next_multiple_of(alignment);
    name.span.at_most(size as usize, MAX_STRUCT_SIZE as usize, "bytes in one struct")?;
    Ok(Struct { name: name.text.into(), size, fields, allocator: None })
}

fn names<'a>(attribute: &Attribute<'a>, limit: usize) -> Result<Vec<Name<'a>>> {
    let (names, []) = attribute.take_any([], &format!("{}(first, second)", attribute.name.text))?;
    attribute.span().at_most(names.len(), limit, attribute.name.text)?;
    names.into_iter().map(Node::name).collect()
}

fn allocator(attribute: &Attribute, fields: &Fields) -> Result<Allocator> {
    let ([allocate, free, context], []) =
        attribute.take([], "allocator(allocate, free, context)")?;
    check_distinct([allocate.name()?, free.name()?, context.name()?])?;
    let host_pointer = |node: &Node, is_function: bool| -> Result<Index> {
        let (index, field) = fields.named(node)?;
        let fits = field.attribute("host").is_some()
            && field.ty.is_pointer()
            && (field.ty.base == Base::Function && field.ty.pointers == 1) == is_function;
        let help = "name two function pointers and a data pointer, each marked `[[host]]`";
        node.span.require(fits, "this field does not fit an allocator", help)?;
        Ok(index)
    };
    Ok(Allocator {
        allocate: host_pointer(allocate, true)?,
        free: host_pointer(free, true)?,
        context: host_pointer(context, false)?,
    })
}
