//! Object parameters, and the memory that stays lent to them.

use super::buffers::check_writable;
use super::call::{Call, Subject};
use super::check_distinct;
use super::expressions::Time;
use super::fields::Fields;
use super::structs::{Kind, Layout, LoanKind};
use crate::error::Result;
use crate::syntax::{Attribute, Declaration, Node};
use bulkhead_abi::contract::{Expr, Flow, Index, Kept, Life, Object, Param, Role};

impl<'s> Call<'s> {
    pub fn object(&self, index: Index, param: &Declaration, kind: &Attribute) -> Result<Param> {
        let subject = self.subject(index, kind.span())?;
        let help = "remove the `const`";
        kind.span().require(!param.ty.constant, "the gate writes to an object's fields", help)?;
        let life = match subject.life {
            "creates" => self.creates(&subject, kind)?,
            "destroys" => {
                let ([], [when]) = kind.take(["when"], "destroys(when: result == 0)")?;
                Life::Destroy { when: self.when(when)? }
            }
            "object" => kind.take_nothing().map(|()| Life::Use)?,
            _ => kind.take_nothing().map(|()| Life::UseOrNull)?,
        };
        let (cursors, when) = self.lent_cursors(&subject)?;
        let cursors_when = when.map_or(Ok(Expr::Const(1)), |when| self.before(when))?;
        Ok(Param::Object(Object { layout: subject.layout_index, life, cursors, cursors_when }))
    }

    /// The cursors in `lends`, and its `when:`.
    pub fn lent_cursors(&self, subject: &Subject) -> Result<(Vec<Index>, Option<&'s Node<'s>>)> {
        let Some(lends) = self.params[usize::from(subject.index)].attribute("lends") else {
            return Ok((Vec::new(), None));
        };
        let (names, [when]) = lends.take_any(["when"], "lends(next_in, next_out)")?;
        lends.span().require(!names.is_empty(), "this lends nothing", "name the cursors")?;
        check_distinct(names.iter().map(|node| node.name()).collect::<Result<Vec<_>>>()?)?;
        let cursor = |node: &Node| {
            let (index, field) = self.fields(subject.layout).named(node)?;
            let is_cursor = field.attribute("cursor").is_some();
            node.span.require(is_cursor, "this is not a cursor", "name a field marked `cursor`")?;
            Ok(index)
        };
        Ok((names.into_iter().map(cursor).collect::<Result<_>>()?, when))
    }

    fn fields<'f>(&'f self, layout: &'f Layout<'f>) -> Fields<'f> {
        Fields { globals: self.globals, list: layout.fields, kind: layout.kind }
    }

    fn creates(&self, subject: &Subject, creates: &Attribute) -> Result<Life> {
        let usage = "creates(destructor: close, when: result == 0)";
        let labels = ["destructor", "when", "copy_of", "no_memory"];
        let ([], [destructor, when, copy_of, no_memory]) = creates.take(labels, usage)?;
        let Some(destructor) = destructor else { return creates.missing("destructor", usage) };
        if when.is_none() && !self.returns.is_void() {
            return creates.missing("when", usage);
        }
        let no_memory = no_memory.map(|value| {
            let has_allocator = subject.layout.table.allocator.is_some();
            let help = "remove `no_memory:`, or give the struct an `[[allocator(...)]]`";
            value.span.require(has_allocator, "this object has no allocator", help)?;
            self.globals.constant_of(value, self.returns)
        });
        Ok(Life::Create {
            when: self.when(when)?,
            destructor: self.destructor(subject, destructor)?,
            copy_of: copy_of.map(|source| self.original(subject, source)).transpose()?,
            no_memory: no_memory.transpose()?,
        })
    }

    fn destructor(&self, subject: &Subject, node: &Node) -> Result<u16> {
        let name = node.name()?.text;
        let Some((index, function)) = self.globals.functions.get(name) else {
            return node.span.fail(format!("no function `{name}`"), "declare it in this contract");
        };
        let object = self.params[usize::from(subject.index)].ty;
        let fits = function.signature.as_ref().is_some_and(|signature| {
            let [only] = &signature.params[..] else { return false };
            only.ty == object && only.attribute("destroys").is_some()
        });
        let help = "a destructor takes only the object, marked `[[destroys]]`";
        node.span.require(fits, &format!("`{name}` is not this object's destructor"), help)?;
        Ok(*index)
    }

    fn original(&self, copy: &Subject, node: &Node) -> Result<Index> {
        let original = self.subject(self.param(node.name()?)?.0, node.span)?;
        let fits = original.life == "object" && original.layout_index == copy.layout_index;
        let help = "name an `[[object]]` parameter of the same struct";
        node.span.require(fits, "the new object cannot be a copy of this", help)?;
        Ok(original.index)
    }

    pub fn kept(&self, param: &Declaration, kept: &Attribute) -> Result<Param> {
        let usage = "kept(stream->header, when: result == 0)";
        let ([place], [when, until]) = kept.take(["when", "until"], usage)?;
        let (loan, kind) = match param.attribute("scratch") {
            Some(scratch) => (self.scratch(param, scratch, until)?, LoanKind::Scratch),
            None => (self.record(param, kept, until)?, LoanKind::Record),
        };
        let (object, slot) = self.loan(place, Some(kind))?;
        Ok(Param::Kept { object, slot, loan, when: self.when(when)? })
    }

    fn scratch(
        &self,
        param: &Declaration,
        scratch: &Attribute,
        until: Option<&Node>,
    ) -> Result<Kept> {
        if let Some(until) = until {
            return until.span.fail("only a record has `until:`", "end the loan with `releases`");
        }
        let ([count], []) = scratch.take([], "scratch(size)")?;
        check_writable(Flow::Out, param.ty, scratch.span())?;
        let size = self.globals.bytes(self.size(count, Time::Before)?, param.ty, count.span)?;
        Ok(Kept::Scratch { size })
    }

    fn record(&self, param: &Declaration, kept: &Attribute, until: Option<&Node>) -> Result<Kept> {
        let layout = param.ty.target().and_then(|ty| self.globals.layout(ty));
        let Some((index, layout)) = layout.filter(|(_, it)| it.kind == Kind::Record) else {
            let help = "point to a struct whose fields have attributes, or add `scratch(size)`";
            return kept.span().fail("only a record or scratch memory can be kept", help);
        };
        // An outgoing pointer counts, because the library may set it to null.
        let leaves = |role: &Role| match role {
            Role::Value { flow, .. } => flow.leaves(),
            Role::Buffer(buffer) => buffer.flow.leaves(),
            role => matches!(role, Role::StringOut { .. }),
        };
        if layout.table.fields.iter().any(|field| leaves(&field.role)) {
            check_writable(Flow::Out, param.ty, kept.span())?;
        }
        let until = until.map(|node| self.fields(layout).expression(node, Time::After));
        Ok(Kept::Record { layout: index, until: until.transpose()? })
    }
}
