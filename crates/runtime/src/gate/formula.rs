//! A contract's expressions. The commonest forms are recognised at load, and need no tree walk.

use crate::fault::{Cause, Failure};
use bulkhead_abi::contract::{Expr, Index, Operator};

#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Formula {
    Constant(i128),
    Param(Index),
    /// Whether the result is from the first number to the second.
    ResultWithin(i128, i128),
    ResultIsNot(i128),
    /// An expression that is 1 if the result is on the right side of a limit, as it usually is.
    ResultAtLeast(Limit, &'static Expr),
    ResultAtMost(Limit, &'static Expr),
    Tree(&'static Expr),
}

/// `scale * param + offset`, which cannot overflow.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    param: Option<Index>,
    scale: i32,
    offset: i64,
}

impl Limit {
    fn new(expr: &Expr) -> Option<Self> {
        Some(match expr {
            Expr::Const(value) => Self { param: None, scale: 0, offset: (*value).try_into().ok()? },
            Expr::Param(index) => Self { param: Some(*index), scale: 1, offset: 0 },
            Expr::Binary(operator, operands) => match (operator, &**operands) {
                (Operator::Add, [term, Expr::Const(more)]) => {
                    let term = Self::new(term)?;
                    Self { offset: term.offset.checked_add((*more).try_into().ok()?)?, ..term }
                }
                (Operator::Multiply, &[Expr::Const(scale), Expr::Param(index)]) => {
                    Self { param: Some(index), scale: scale.try_into().ok()?, offset: 0 }
                }
                _ => return None,
            },
            _ => return None,
        })
    }

    #[inline(always)]
    fn value(&self, scope: &(impl Scope + ?Sized)) -> Option<i128> {
        let param = self.param.map_or(Some(0), |index| scope.param(index))?;
        Some(param * i128::from(self.scale) + i128::from(self.offset))
    }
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
                _ => Self::limited(expr, expr),
            },
            Expr::Choose(parts) => match [0, 1, 2].map(|index| Self::new(&parts[index])) {
                [Self::ResultWithin(a, b), Self::ResultWithin(c, d), Self::Constant(0)] => {
                    Self::ResultWithin(a.max(c), b.min(d))
                }
                [_, Self::Constant(1), _] => Self::limited(&parts[0], expr),
                _ => Self::Tree(expr),
            },
            _ => Self::Tree(expr),
        }
    }

    /// `whole` is 1 wherever `comparison` holds.
    fn limited(comparison: &Expr, whole: &'static Expr) -> Self {
        let Expr::Binary(Operator::LessOrEqual, operands) = comparison else {
            return Self::Tree(whole);
        };
        let formula = match &**operands {
            [Expr::Result, high] => Limit::new(high).map(|high| Self::ResultAtMost(high, whole)),
            [low, Expr::Result] => Limit::new(low).map(|low| Self::ResultAtLeast(low, whole)),
            _ => None,
        };
        formula.unwrap_or(Self::Tree(whole))
    }
}

/// Where an expression's names get their values.
pub trait Scope {
    fn lookup(&self, name: &Expr) -> Option<i128>;

    #[inline(always)]
    fn param(&self, index: Index) -> Option<i128> {
        self.lookup(&Expr::Param(index))
    }

    #[inline(always)]
    fn result(&self) -> Option<i128> {
        self.lookup(&Expr::Result)
    }

    /// `None` on overflow or division by zero.
    #[inline(always)]
    fn evaluate(&self, formula: &Formula) -> Option<i128> {
        match *formula {
            Formula::Constant(value) => Some(value),
            Formula::Param(index) => self.param(index),
            Formula::ResultAtLeast(_, whole)
            | Formula::ResultAtMost(_, whole)
            | Formula::Tree(whole) => self.walk(whole),
            Formula::ResultWithin(..) | Formula::ResultIsNot(_) => {
                self.passes_quickly(formula).map(i128::from)
            }
        }
    }

    /// `Some(true)` proves that the condition holds, with no walk.
    #[inline(always)]
    fn passes_quickly(&self, condition: &Formula) -> Option<bool> {
        Some(match condition {
            Formula::Constant(value) => *value != 0,
            Formula::ResultWithin(low, high) => (*low..=*high).contains(&self.result()?),
            Formula::ResultIsNot(value) => self.result()? != *value,
            Formula::ResultAtLeast(low, _) => self.result()? >= low.value(self)?,
            Formula::ResultAtMost(high, _) => self.result()? <= high.value(self)?,
            Formula::Param(_) | Formula::Tree(_) => false,
        })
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
        self.passes_quickly(condition) == Some(true) || self.passes_slowly(condition)
    }

    #[inline(never)]
    fn passes_slowly(&self, condition: &Formula) -> bool {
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
        let binary =
            |operator, a: &Expr, b: &Expr| Expr::Binary(operator, Box::new([a.clone(), b.clone()]));
        let product = binary(Operator::Multiply, &Expr::Const(-1), &Expr::Param(0));
        let sum = binary(Operator::Add, &product, &Expr::Const(8));
        simple.extend([
            binary(LessOrEqual, &Expr::Result, &sum),
            binary(LessOrEqual, &sum, &Expr::Result),
        ]);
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
            for result in [-2, -1, 0, 1, 2, 6, 7, 8] {
                let scope = |name: &Expr| Some(if *name == Expr::Result { result } else { 7 });
                assert_eq!(scope.evaluate(&formula), scope.walk(expr), "{expr:?} for {result}");
                assert_eq!(
                    scope.holds(&formula),
                    scope.walk(expr) != Some(0),
                    "{expr:?} for {result}"
                );
            }
        }
        assert!(shortened > 50);
    }
}
