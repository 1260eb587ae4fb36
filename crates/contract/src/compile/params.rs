//! A function's parameters: numbers, cells, buffers, strings and tokens.

use super::buffers::check_writable;
use super::call::{Call, LIVES};
use super::expressions::Time;
use super::structs::Kind;
use crate::error::{Result, Span};
use crate::syntax::{Attribute, Base, Declaration, Form, Node, Type};
use bulkhead_abi::contract::{Buffer, Expr, Flow, Index, Operator, Param};

const KINDS: &[(&str, &[&str])] = &[
    ("in", &[]),
    ("out", &[]),
    ("inout", &[]),
    ("string", &[]),
    ("token", &[]),
    ("object", &["lends"]),
    ("object_or_null", &[]),
    ("creates", &[]),
    ("destroys", &[]),
    ("kept", &["scratch"]),
];

impl Call<'_> {
    pub fn lower(&self, index: Index, param: &Declaration) -> Result<Param> {
        let kind = param.kind(KINDS)?;
        let Some(kind) = kind else { return self.unmarked(param) };
        let is_data = param.ty.is_pointer() && param.ty.base != Base::Function;
        let help = "numbers and callbacks take no attributes";
        kind.span().require(is_data, "this parameter is not a pointer to data", help)?;
        match (kind.name.text, param.flow()) {
            (_, Some(flow)) if kind.arguments.is_empty() => self.single(param, flow),
            (_, Some(flow)) => self.buffer(param.ty, flow),
            ("string", _) => Ok(Param::String { max: self.globals.string_limit(kind, param.ty)? }),
            (life, _) if LIVES.contains(&life) => self.object(index, param, kind),
            ("kept", _) => self.kept(param, kind),
            _ => kind.take_nothing().map(|()| Param::Token),
        }
    }

    fn unmarked(&self, param: &Declaration) -> Result<Param> {
        if let Some(signature) = &param.signature {
            return self.callback(param.name.span, signature).map(Param::Callback);
        }
        if let Some(scalar) = param.ty.scalar() {
            return Ok(Param::Scalar(scalar));
        }
        let (message, help) = match param.ty.target() {
            None => ("this type cannot be passed by value", "pass a number or a pointer"),
            Some(target) if target.base == Base::Function => (
                "a callback must be written out in place",
                "write it like `int (*f)(void *context [[token(data)]])`",
            ),
            Some(target) => ("this pointer needs an attribute", self.suggest(param.ty, target)),
        };
        param.name.span.fail(message, help)
    }

    fn suggest(&self, pointer: Type, target: Type) -> &'static str {
        let kind = self.globals.layout(target).map(|(_, layout)| layout.kind);
        match (kind, target.base) {
            _ if target.is_pointer() => "pointers to pointers are not available in this version",
            (Some(Kind::Object), _) => "add `[[object]]`, `[[creates(...)]]` or `[[destroys]]`",
            (Some(Kind::Record), _) => "add `[[kept(object->loan)]]`",
            (None, Base::Struct(_)) => "declare the struct's fields above, and add `[[object]]`",
            (_, Base::Void) => {
                "add `[[in(size)]]` or `[[out(size)]]`; `[[token]]` if it only goes to a callback"
            }
            _ if pointer.points_to_bytes() && target.constant => {
                "add `[[in(length)]]`, or `[[string]]` if it ends in a zero"
            }
            _ if pointer.points_to_bytes() => "add `[[out(length)]]` or `[[inout(length)]]`",
            _ if target.constant => "add `[[in]]` for one element, or `[[in(count)]]`",
            _ => "add `[[out]]` or `[[inout]]` for one element, or `[[out(count)]]`",
        }
    }

    /// A pointer to one number or one plain struct.
    fn single(&self, param: &Declaration, (flow, attribute): (Flow, &Attribute)) -> Result<Param> {
        let (span, name) = (attribute.span(), attribute.name.text);
        // Taken as one byte, a buffer with a forgotten size would work and give wrong answers.
        let help = format!("write `{name}(length)`, or `{name}(1)` for one byte");
        span.require(!param.ty.points_to_bytes(), "a pointer to bytes needs a size", &help)?;
        check_writable(flow, param.ty, span)?;
        if let Some((scalar, flow)) = param.cell() {
            return Ok(Param::Cell { scalar, flow, needed: false });
        }
        let size = self.globals.bytes(Expr::Const(1), param.ty, span)?;
        Ok(Param::Buffer(Buffer { flow, size, filled: None }))
    }

    fn buffer(&self, pointer: Type, flow: (Flow, &Attribute)) -> Result<Param> {
        let before = |node: &Node| self.size(node, Time::Before);
        let after = |node: &Node| self.size(node, Time::After);
        let mut buffer = self.globals.buffer(flow, pointer, before, after)?;
        if buffer.flow.leaves() && buffer.filled.is_none() && self.updated_length(flow.1).is_some()
        {
            buffer.filled = Some(buffer.size.clone());
        }
        Ok(Param::Buffer(buffer))
    }

    pub fn size(&self, node: &Node, time: Time) -> Result<Expr> {
        let size = self.globals.expression(node, &|leaf| self.leaf(leaf, time))?;
        self.check_size(size, node.span)
    }

    /// Refuses `out(length)` for `out(*length)`: a pointer alone would count as 1.
    pub fn check_size(&self, size: Expr, span: Span) -> Result<Expr> {
        let help = "to read the number that it points to, put `*` before it";
        span.require(!self.counts_a_pointer(&size), "a pointer is not a size", help)?;
        Ok(size)
    }

    fn counts_a_pointer(&self, size: &Expr) -> bool {
        use Operator::{Equal, NotEqual};
        match size {
            Expr::Param(index) => self.params[usize::from(*index)].ty.is_pointer(),
            Expr::Result => self.returns.is_pointer(),
            Expr::Binary(Equal | NotEqual, _) => false,
            Expr::Binary(_, operands) => operands.iter().any(|it| self.counts_a_pointer(it)),
            Expr::Choose(operands) => operands[1..].iter().any(|it| self.counts_a_pointer(it)),
            _ => false,
        }
    }

    /// The `inout` cell that alone gives a buffer's size, and its name.
    fn updated_length<'a>(&self, flow: &Attribute<'a>) -> Option<(Index, &'a str)> {
        let size = flow.arguments.iter().find(|argument| argument.label.is_none())?;
        let Form::Cell(name) = size.value.form else { return None };
        let (index, length) = self.param(name).ok()?;
        (length.cell()?.1 == Flow::InOut).then_some((index, name.text))
    }

    /// After `in(*length)`, the program takes `*length` as a place inside its buffer.
    pub fn implied_conditions(&self, param: &Declaration) -> Vec<(Expr, String)> {
        let Some((index, name)) = param.flow().and_then(|(_, flow)| self.updated_length(flow))
        else {
            return Vec::new();
        };
        let at_most = |a, b| Expr::Binary(Operator::LessOrEqual, Box::new([a, b]));
        let mut conditions = Vec::new();
        // Where the length is also the number filled, the gate checks it already.
        if param.flow().is_some_and(|(flow, it)| flow == Flow::In || it.arguments.len() > 1) {
            let shrinks = at_most(Expr::Cell(index), Expr::OldCell(index));
            conditions.push((shrinks, format!("*{name} <= old(*{name})")));
            let cell = self.params[usize::from(index)].cell();
            if cell.is_some_and(|(scalar, _)| scalar.value(u64::MAX) < 0) {
                conditions
                    .push((at_most(Expr::Const(0), Expr::Cell(index)), format!("0 <= *{name}")));
            }
        }
        conditions
    }
}
