//! A contract's expressions.

use crate::fault::Failure;
use bulkhead_abi::contract::Expr;

/// Where an expression's names get their values.
pub trait Scope {
    fn lookup(&self, name: &Expr) -> Option<i128>;

    /// `None` on overflow or division by zero. The compiler bounds the depth.
    #[inline]
    fn evaluate(&self, expr: &Expr) -> Option<i128> {
        match expr {
            Expr::Const(value) => Some(*value),
            Expr::Binary(..) | Expr::Choose(_) => self.combine(expr),
            name => self.lookup(name),
        }
    }

    fn combine(&self, expr: &Expr) -> Option<i128> {
        match expr {
            Expr::Binary(operator, operands) => {
                operator.apply(self.evaluate(&operands[0])?, self.evaluate(&operands[1])?)
            }
            Expr::Choose(parts) => {
                self.evaluate(&parts[if self.evaluate(&parts[0])? != 0 { 1 } else { 2 }])
            }
            _ => None,
        }
    }

    #[inline]
    fn holds(&self, condition: &Expr) -> bool {
        self.evaluate(condition).is_some_and(|value| value != 0)
    }

    /// A size that the host gave. A negative one lends nothing, and the library may object to it.
    #[inline]
    fn size(&self, size: &Expr) -> Result<u64, Failure> {
        let size = self.evaluate(size).and_then(|size| u32::try_from(size.max(0)).ok());
        size.map(u64::from).ok_or(Failure::NoRoom("a buffer this large"))
    }

    /// How much of a buffer the library says that it filled.
    #[inline]
    fn filled(&self, filled: Option<&Expr>, size: u64) -> Result<u64, Failure> {
        let Some(filled) = filled else { return Ok(size) };
        let filled = self.evaluate(filled).and_then(|filled| u64::try_from(filled).ok());
        filled
            .filter(|filled| *filled <= size)
            .ok_or(Failure::invalid_reply("it claimed more bytes than the buffer holds"))
    }
}

impl<F: Fn(&Expr) -> Option<i128>> Scope for F {
    fn lookup(&self, name: &Expr) -> Option<i128> {
        self(name)
    }
}
