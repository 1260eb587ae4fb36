//! The role of each field of a struct.

use super::buffers::{check_string, check_writable};
use super::expressions::Time;
use super::structs::Kind;
use super::{Globals, find};
use crate::error::Result;
use crate::syntax::{Attribute, Declaration, Form, Node};
use bulkhead_abi::contract::{Expr, Flow, Index, Role};

const OBJECT_KINDS: &[(&str, &[&str])] = &[
    ("host", &[]),
    ("state", &[]),
    ("constant_string", &[]),
    ("in", &["cursor", "totals"]),
    ("out", &["cursor", "totals"]),
    ("inout", &["totals"]),
];
const RECORD_KINDS: &[(&str, &[&str])] =
    &[("host", &[]), ("out", &["string"]), ("string", &[]), ("in", &[]), ("inout", &[])];

pub struct Fields<'s> {
    pub globals: &'s Globals<'s>,
    pub list: &'s [Declaration<'s>],
    pub kind: Kind,
}

impl<'s> Fields<'s> {
    pub fn named(&self, node: &Node) -> Result<(Index, &'s Declaration<'s>)> {
        let name = node.name()?.text;
        let unknown = || node.span.problem(format!("no field `{name}`"), "check its spelling");
        find(self.list, name).ok_or_else(unknown)
    }

    /// One of a record's own expressions.
    pub fn expression(&self, node: &Node, time: Time) -> Result<Expr> {
        self.globals.expression(node, &|leaf| {
            let Form::Name(name) = leaf.form else { return Ok(None) };
            let Some((index, field)) = find(self.list, name) else { return Ok(None) };
            let (Some((flow, _)), Some(_)) = (field.flow(), field.ty.integer()) else {
                let help = "use an integer field that is marked `in`, `out` or `inout`";
                return leaf.span.fail(format!("an expression cannot read `{name}`"), help);
            };
            if time == Time::Before && !flow.enters() {
                let help = "a size comes from the program: use an `in` field";
                return leaf.span.fail(format!("`{name}` has no value before the call"), help);
            }
            Ok(Some(Expr::Sibling(index)))
        })
    }

    pub fn role(&self, field: &Declaration) -> Result<Role> {
        let kinds = if self.kind == Kind::Object { OBJECT_KINDS } else { RECORD_KINDS };
        let Some(kind) = field.kind(kinds)? else { return self.unmarked(field) };
        match (kind.name.text, field.flow()) {
            (_, Some(flow)) if !field.ty.is_pointer() => self.value(field, flow),
            (_, Some(flow)) if self.kind == Kind::Object => self.cursor(field, flow),
            (_, Some(flow)) => self.buffer(field, flow),
            ("state", _) => {
                let help = "mark the library's private pointer";
                kind.span().require(field.ty.is_pointer(), "`state` must be a pointer", help)?;
                kind.take_nothing().map(|()| Role::State)
            }
            ("string", _) => Ok(Role::StringIn { max: self.globals.string_limit(kind, field.ty)? }),
            ("constant_string", _) => {
                Ok(Role::Message { max: self.globals.string_limit(kind, field.ty)? })
            }
            _ => kind.take_nothing().map(|()| Role::Host),
        }
    }

    fn unmarked(&self, field: &Declaration) -> Result<Role> {
        let help = match (self.kind, field.ty.is_pointer()) {
            (Kind::Plain, _) => return Ok(Role::Host),
            (Kind::Object, false) if self.cursors_counted_by(field) > 0 => return Ok(Role::Count),
            (_, false) => "add `[[in]]`, `[[out]]` or `[[inout]]`; `[[host]]` if it never crosses",
            (Kind::Object, true) => "add `[[in(count), cursor]]`; `[[host]]` if it never crosses",
            (Kind::Record, true) => {
                "add `[[in(length)]]` or `[[string]]`; `[[state]]` if it is the library's private \
                 pointer; `[[host]]` if it never crosses"
            }
        };
        field.name.span.fail(format!("the field `{}` needs an attribute", field.name.text), help)
    }

    fn cursors_counted_by(&self, count: &Declaration) -> usize {
        let cursors = self.list.iter().filter(|field| field.attribute("cursor").is_some());
        let counts = cursors.filter_map(|cursor| cursor.flow()?.1.arguments.first());
        counts.filter(|it| matches!(it.value.form, Form::Name(n) if n == count.name.text)).count()
    }

    fn value(&self, field: &Declaration, (flow, attribute): (Flow, &Attribute)) -> Result<Role> {
        attribute.take_nothing()?;
        if let Some(misfit) = field.attribute("cursor").or(field.attribute("string")) {
            return misfit.span().fail("this field is not a pointer", "remove the attribute");
        }
        let Some(totals) = field.attribute("totals") else {
            return Ok(Role::Value { flow, totals: None });
        };
        let ([cursor], []) = totals.take([], "totals(next_in)")?;
        let fits = field.ty.integer().is_some() && flow == Flow::InOut;
        totals.span().require(fits, "a total must be an `inout` integer", "mark it `inout`")?;
        let (index, target) = self.named(cursor)?;
        let is_cursor = target.attribute("cursor").is_some();
        cursor.span.require(is_cursor, "this is not a cursor", "name a field marked `cursor`")?;
        Ok(Role::Value { flow, totals: Some(index) })
    }

    fn cursor(&self, field: &Declaration, (flow, attribute): (Flow, &Attribute)) -> Result<Role> {
        let usage = "[[in(avail_in), cursor]]";
        let (Some(cursor), None) = (field.attribute("cursor"), field.attribute("totals")) else {
            let help = format!("write it like `{usage}`");
            return attribute.span().fail("an object lends memory only through cursors", help);
        };
        cursor.take_nothing()?;
        let ([count], []) = attribute.take([], usage)?;
        let help = "declare it as `u8 *`";
        cursor.span().require(field.ty.points_to_bytes(), "a cursor must point to bytes", help)?;
        check_writable(flow, field.ty, attribute.span())?;
        let (index, target) = self.named(count)?;
        let fits = target.ty.integer().is_some()
            && target.attributes.is_empty()
            && self.cursors_counted_by(target) == 1;
        let help = "give each cursor an integer field of its own, with no attributes";
        count.span.require(fits, "this field cannot be the cursor's count", help)?;
        Ok(Role::Cursor { flow, count: index })
    }

    fn buffer(&self, field: &Declaration, flow: (Flow, &Attribute)) -> Result<Role> {
        let before = |node: &Node| self.expression(node, Time::Before);
        let after = |node: &Node| self.expression(node, Time::After);
        let buffer = self.globals.buffer(flow, field.ty, before, after)?;
        let Some(string) = field.attribute("string") else { return Ok(Role::Buffer(buffer)) };
        string.take_nothing()?;
        check_string(field.ty, string.span())?;
        let message = "a string is filled up to its terminator";
        string.span().require(buffer.filled.is_none(), message, "remove `filled:`")?;
        Ok(Role::StringOut { size: buffer.size })
    }
}
