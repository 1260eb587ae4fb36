//! Sizes of buffers and strings, which parameters, fields and results share.

use super::Globals;
use super::expressions::{apply, bounded};
use super::structs::Kind;
use crate::error::{Result, Span};
use crate::limits::{DEFAULT_STRING_SIZE, MAX_CONSTANT_SIZE};
use crate::syntax::{Attribute, Base, Node, Type};
use bulkhead_abi::contract::{Buffer, Expr, Flow, Operator, Scalar};

impl Globals<'_> {
    /// The size of what `pointer` points to, which must be safe to copy as it is.
    pub fn element_size(&self, pointer: Type, span: Span) -> Result<u32> {
        let target = pointer.target();
        let size = match target.map(|ty| (ty, self.layout(ty))) {
            Some((ty, _)) if ty.is_void() => Some(1),
            Some((_, Some((_, layout)))) if layout.kind == Kind::Plain => Some(layout.table.size),
            _ => target.and_then(Type::scalar).map(Scalar::size),
        };
        let help = "it must point to `void`, numbers, or a struct of numbers with no attributes";
        size.ok_or_else(|| span.problem("this type cannot be copied as a buffer", help))
    }

    /// `count` elements, in bytes.
    pub fn bytes(&self, count: Expr, pointer: Type, span: Span) -> Result<Expr> {
        let negative = matches!(count, Expr::Const(..0));
        span.require(!negative, "this size is negative", "give a number of elements")?;
        let element = Expr::Const(self.element_size(pointer, span)?.into());
        bounded(apply(Operator::Multiply, count, element), span)
    }

    /// `in(size)`, `out(size, filled: count)` or `inout(size, filled: count)`.
    pub fn buffer(
        &self,
        (flow, attribute): (Flow, &Attribute),
        pointer: Type,
        before: impl Fn(&Node) -> Result<Expr>,
        after: impl Fn(&Node) -> Result<Expr>,
    ) -> Result<Buffer> {
        let usage = format!("{}(length)", attribute.name.text);
        let ([size], [filled]) = attribute.take(["filled"], &usage)?;
        check_writable(flow, pointer, attribute.span())?;
        if let Some(filled) = filled {
            filled.span.require(flow.leaves(), "an `in` buffer is never filled", "use `out`")?;
        }
        let size = self.bytes(before(size)?, pointer, size.span)?;
        let filled = filled.map(|node| self.bytes(after(node)?, pointer, node.span)).transpose()?;
        Ok(Buffer { flow, size, filled })
    }

    /// The limit in `string(max: bytes)` or `constant_string(max: bytes)`.
    pub fn string_limit(&self, attribute: &Attribute, pointer: Type) -> Result<u32> {
        let ([], [max]) = attribute.take(["max"], &format!("{}(max: 256)", attribute.name.text))?;
        check_string(pointer, attribute.span())?;
        max.map_or(Ok(DEFAULT_STRING_SIZE), |max| self.constant_size(max, 1))
    }

    pub fn constant_size(&self, count: &Node, element_size: u32) -> Result<u32> {
        let bytes = self.constant(count)?.saturating_mul(element_size.into());
        let fits = (1..=MAX_CONSTANT_SIZE.into()).contains(&bytes);
        count.span.require(fits, "this size is out of range", "use 1 byte to 1 GiB")?;
        Ok(bytes as u32)
    }
}

pub fn check_string(pointer: Type, span: Span) -> Result<()> {
    let is_string = pointer.points_to_bytes() && pointer.base != Base::Void;
    span.require(is_string, "this type cannot be a string", "declare it as `char *`")
}

pub fn check_writable(flow: Flow, pointer: Type, span: Span) -> Result<()> {
    let help = "use `in`, or remove the `const`";
    span.require(!(flow.leaves() && pointer.constant), "this would write to `const` memory", help)
}
