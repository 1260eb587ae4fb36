//! What the names in a function's attributes mean, and when each has a value.

use super::expressions::Time;
use super::structs::{Kind, Layout, LoanKind};
use super::{Globals, find};
use crate::error::{Result, Span};
use crate::syntax::{Declaration, Form, Name, Node, Type};
use bulkhead_abi::contract::{Expr, Flow, Index, MAX_PARAMS, Role, Scalar};
use std::cell::Cell;

pub const LIVES: [&str; 4] = ["object", "object_or_null", "creates", "destroys"];
const TOO_EARLY: &str = "this is worked out before the call, from what the program passes";

pub struct Call<'s> {
    pub globals: &'s Globals<'s>,
    pub params: &'s [Declaration<'s>],
    pub returns: Type<'s>,
    /// The `out` cells that an expression reads.
    pub needed: [Cell<bool>; MAX_PARAMS],
}

/// An object parameter.
pub struct Subject<'s> {
    pub index: Index,
    pub layout_index: u16,
    pub layout: &'s Layout<'s>,
    /// One of [`LIVES`].
    pub life: &'static str,
}

impl Declaration<'_> {
    /// What it holds, if it is a pointer to one number.
    pub fn cell(&self) -> Option<(Scalar, Flow)> {
        let (flow, _) = self.flow().filter(|(_, attribute)| attribute.arguments.is_empty())?;
        Some((self.ty.target()?.scalar()?, flow))
    }
}

impl<'s> Call<'s> {
    pub fn param(&self, name: Name) -> Result<(Index, &'s Declaration<'s>)> {
        let unknown =
            || name.span.problem(format!("no parameter `{}`", name.text), "check its spelling");
        find(self.params, name.text).ok_or_else(unknown)
    }

    pub fn integer_param(&self, node: &Node) -> Result<(Index, Scalar)> {
        let (index, param) = self.param(node.name()?)?;
        let misfit = || node.span.problem("this is not an integer", "name an integer parameter");
        Ok((index, param.ty.integer().ok_or_else(misfit)?))
    }

    pub fn subject(&self, index: Index, span: Span) -> Result<Subject<'s>> {
        let param = &self.params[usize::from(index)];
        let layout = param.ty.target().and_then(|ty| self.globals.layout(ty));
        let life = LIVES.into_iter().find(|life| param.attribute(life).is_some());
        match (layout, life) {
            (Some((layout_index, layout)), Some(life)) if layout.kind == Kind::Object => {
                Ok(Subject { index, layout_index, layout, life })
            }
            _ => span.fail(
                "this is not an object",
                "an object is marked `[[object]]`, and points to a struct that is declared above \
                 with a `[[state]]` field",
            ),
        }
    }

    /// The two halves of `object->member`.
    pub fn member<'n>(&self, node: &Node<'n>) -> Result<(Subject<'s>, Name<'n>)> {
        let (object, member) = node.member()?;
        let subject = self.subject(self.param(object)?.0, object.span)?;
        let message = "an object that may be null has no members";
        object.span.require(subject.life != "object_or_null", message, "mark it `[[object]]`")?;
        Ok((subject, member))
    }

    /// An object and one of its notes, for a call that leaves the object alive.
    pub fn note(&self, node: &Node) -> Result<(Index, Index)> {
        let (subject, name) = self.member(node)?;
        subject.check_survives(node.span)?;
        Ok((subject.index, position(&subject.layout.notes, name, "note")?))
    }

    /// An object and one of its loans, which must be of the given kind.
    pub fn loan(&self, node: &Node, kind: Option<LoanKind>) -> Result<(Index, Index)> {
        let (subject, name) = self.member(node)?;
        subject.check_survives(node.span)?;
        let slot = position(&subject.layout.loans, name, "loan")?;
        if let Some(kind) = kind {
            let same = *subject.layout.loan_kinds[usize::from(slot)].get_or_init(|| kind) == kind;
            let message = "this loan is used both as scratch memory and as a record";
            node.span.require(same, message, "declare a loan for each")?;
        }
        Ok((subject.index, slot))
    }

    pub fn before(&self, node: &Node) -> Result<Expr> {
        self.globals.expression(node, &|leaf| self.leaf(leaf, Time::Before))
    }

    pub fn after(&self, node: &Node) -> Result<Expr> {
        self.globals.expression(node, &|leaf| self.leaf(leaf, Time::After))
    }

    /// A `when:` that is tested after the call. Without one, always.
    pub fn when(&self, node: Option<&Node>) -> Result<Expr> {
        node.map_or(Ok(Expr::Const(1)), |node| self.after(node))
    }

    pub fn leaf(&self, leaf: &Node, time: Time) -> Result<Option<Expr>> {
        match leaf.form {
            Form::Name("result") => self.result(leaf.span, time).map(Some),
            Form::Name(name) => {
                let Some((index, param)) = find(self.params, name) else { return Ok(None) };
                check_readable(param.ty, leaf.span)?;
                Ok(Some(Expr::Param(index)))
            }
            Form::Cell(name) => self.cell(name, time, time).map(Some),
            Form::OldCell(name) => self.cell(name, Time::Before, time).map(Some),
            _ => self.field_or_note(leaf, time).map(Some),
        }
    }

    fn result(&self, span: Span, time: Time) -> Result<Expr> {
        let unique = find(self.params, "result").is_none();
        span.require(unique, "`result` is ambiguous", "rename the parameter called `result`")?;
        span.require(time == Time::After, "`result` has no value before the call", TOO_EARLY)?;
        span.require(!self.returns.is_void(), "a `void` function has no result", "remove this")?;
        check_readable(self.returns, span)?;
        Ok(Expr::Result)
    }

    /// What a cell holds at the time `of`, for an expression that is evaluated at `time`.
    fn cell(&self, name: Name, of: Time, time: Time) -> Result<Expr> {
        let (index, param) = self.param(name)?;
        let Some((_, flow)) = param.cell().filter(|(scalar, _)| !scalar.is_float()) else {
            let help = "`*` reads a parameter like `size_t *length [[inout]]`";
            return name.span.fail(format!("`{}` is not a cell of an integer", name.text), help);
        };
        if flow == Flow::Out {
            let message = format!("`*{}` has no value before the call", name.text);
            name.span.require(of == Time::After, &message, "mark it `[[inout]]`")?;
            self.needed[usize::from(index)].set(true);
        }
        // Whatever the library does to an `in` cell, it keeps the host's value.
        let earlier = time == Time::After && (of == Time::Before || flow == Flow::In);
        Ok(if earlier { Expr::OldCell(index) } else { Expr::Cell(index) })
    }

    fn field_or_note(&self, leaf: &Node, time: Time) -> Result<Expr> {
        let (Subject { index: object, layout, life, .. }, name) = self.member(leaf)?;
        let exists = time == Time::After || life != "creates";
        leaf.span.require(exists, "a new object has no value before the call", TOO_EARLY)?;
        let Some((field, declaration)) = find(layout.fields, name.text) else {
            if layout.notes.iter().all(|note| note.text != name.text) {
                return name
                    .span
                    .fail(format!("no field or note `{}`", name.text), "check its spelling");
            }
            if time == Time::After {
                self.note(leaf)?;
            }
            return Ok(Expr::Note { object, note: position(&layout.notes, name, "note")? });
        };
        let role = &layout.table.fields[usize::from(field)].role;
        if !matches!(role, Role::Value { .. } | Role::Count) {
            let help = "use a cursor's count, or a number marked `in`, `out` or `inout`";
            return name.span.fail(format!("an expression cannot read `{}`", name.text), help);
        }
        check_readable(declaration.ty, leaf.span)?;
        let unset = time == Time::Before && matches!(role, Role::Value { flow: Flow::Out, .. });
        leaf.span.require(!unset, "an `out` field has no value before the call", TOO_EARLY)?;
        Ok(Expr::Field { object, field })
    }
}

impl Subject<'_> {
    fn check_survives(&self, span: Span) -> Result<()> {
        let help = "its notes and loans end with it; remove this";
        span.require(self.life != "destroys", "this call destroys the object", help)
    }
}

fn position(names: &[Name], name: Name, kind: &str) -> Result<Index> {
    let found = (0..).zip(names).find(|(_, each)| each.text == name.text);
    found.map(|(index, _)| index).ok_or_else(|| {
        let help = format!("declare it after the struct's fields: `[[{kind}s({})]]`", name.text);
        name.span.problem(format!("no {kind} `{}`", name.text), help)
    })
}

fn check_readable(ty: Type, span: Span) -> Result<()> {
    let readable = ty.is_pointer() || ty.integer().is_some();
    span.require(readable, "expressions are about whole numbers", "use an integer")
}
