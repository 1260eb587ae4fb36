//! A contract's expressions. The commonest forms are recognised at load, and need no tree walk.

use crate::fault::{Cause, Failure};
use bulkhead_abi::contract::{Expr, Operator};
use std::mem::ManuallyDrop;

#[derive(Clone, Copy, Debug)]
pub enum Formula {
    Constant(i128),
    Param(u8),
    /// Whether the result is from the first number to the second.
    ResultWithin(i128, i128),
    ResultIsNot(i128),
    Tree(&'static Expr),
}

impl Formula {
    pub fn new(expr: &'static Expr) -> Self {
        use Expr::{Const, Result};
        match expr {
            Const(value) => Self::Constant(*value),
            Expr::Param(index) => Self::Param(*index),
            Expr::Binary(operator, operands) => match (operator, &**operands) {
                (Operator::Equal, &[Result, Const(value)]) => Self::ResultWithin(value, value),
                (Operator::NotEqual, &[Result, Const(value)]) => Self::ResultIsNot(value),
                (Operator::LessOrEqual, &[Result, Const(high)]) => {
                    Self::ResultWithin(i128::MIN, high)
                }
                (Operator::LessOrEqual, &[Const(low), Result]) => {
                    Self::ResultWithin(low, i128::MAX)
                }
                _ => Self::Tree(expr),
            },
            Expr::Choose(parts) => match [0, 1, 2].map(|index| Self::new(&parts[index])) {
                [Self::ResultWithin(a, b), Self::ResultWithin(c, d), Self::Constant(0)] => {
                    Self::ResultWithin(a.max(c), b.min(d))
                }
                _ => Self::Tree(expr),
            },
            _ => Self::Tree(expr),
        }
    }
}

/// Where an expression's names get their values.
pub trait Scope {
    fn lookup(&self, name: &Expr) -> Option<i128>;

    /// `None` on overflow or division by zero.
    #[inline(always)]
    fn evaluate(&self, formula: &Formula) -> Option<i128> {
        match *formula {
            Formula::Constant(value) => Some(value),
            Formula::Param(index) => self.lookup(&ManuallyDrop::new(Expr::Param(index))),
            Formula::ResultWithin(low, high) => {
                Some((low..=high).contains(&self.lookup(&Expr::Result)?).into())
            }
            Formula::ResultIsNot(value) => Some((self.lookup(&Expr::Result)? != value).into()),
            Formula::Tree(expr) => self.walk(expr),
        }
    }

    /// The compiler bounds the depth.
    #[inline(never)]
    fn walk(&self, expr: &Expr) -> Option<i128> {
        let part = |expr: &Expr| match expr {
            Expr::Const(value) => Some(*value),
            Expr::Binary(..) | Expr::Choose(_) => self.walk(expr),
            name => self.lookup(name),
        };
        match expr {
            Expr::Binary(operator, operands) => {
                operator.apply(part(&operands[0])?, part(&operands[1])?)
            }
            Expr::Choose(parts) => part(&parts[if part(&parts[0])? != 0 { 1 } else { 2 }]),
            leaf => part(leaf),
        }
    }

    #[inline(always)]
    fn holds(&self, condition: &Formula) -> bool {
        self.evaluate(condition).is_some_and(|value| value != 0)
    }

    /// A size that the host gave. A negative one lends nothing, and the library may object to it.
    #[inline(always)]
    fn size(&self, size: &Formula) -> Result<u64, Failure> {
        let size = self.evaluate(size).and_then(|size| u32::try_from(size.max(0)).ok());
        size.map(u64::from).ok_or(&Cause::NoRoom("a buffer this large"))
    }

    /// How much of a buffer the library says that it filled.
    #[inline]
    fn filled(&self, filled: Option<&Formula>, size: u64) -> Result<u64, Failure> {
        let Some(filled) = filled else { return Ok(size) };
        let filled = self.evaluate(filled).and_then(|filled| u64::try_from(filled).ok());
        filled
            .filter(|filled| *filled <= size)
            .ok_or(&Cause::Lie("it claimed more bytes than the buffer holds"))
    }
}

impl<F: Fn(&Expr) -> Option<i128>> Scope for F {
    #[inline(always)]
    fn lookup(&self, name: &Expr) -> Option<i128> {
        self(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_forms_agree_with_the_tree() {
        use Operator::{Equal, Less, LessOrEqual, NotEqual};
        let leaves =
            [Expr::Result, Expr::Param(0), Expr::Const(0), Expr::Const(-1), Expr::Const(1)];
        let mut simple = leaves.to_vec();
        for operator in [Equal, NotEqual, Less, LessOrEqual] {
            let pairs = leaves.iter().flat_map(|a| leaves.iter().map(|b| [a.clone(), b.clone()]));
            simple.extend(pairs.map(|pair| Expr::Binary(operator, Box::new(pair))));
        }
        let mut all = simple.clone();
        for (a, b) in simple.iter().flat_map(|a| simple.iter().map(move |b| (a, b))) {
            all.extend([0, 1].map(|otherwise| {
                Expr::Choose(Box::new([a.clone(), b.clone(), Expr::Const(otherwise)]))
            }));
        }
        let mut shortened = 0;
        for expr in all.leak() {
            let formula = Formula::new(expr);
            shortened += usize::from(!matches!(formula, Formula::Tree(_)));
            for result in -2..=2 {
                let scope = |name: &Expr| Some(if *name == Expr::Result { result } else { 7 });
                assert_eq!(scope.evaluate(&formula), scope.walk(expr), "{expr:?} for {result}");
            }
        }
        assert!(shortened > 50);
    }
}
