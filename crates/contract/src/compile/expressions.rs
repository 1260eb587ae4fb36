//! Writes C's operators with those of the tables. A [`Scope`] says what the names mean.

use super::Globals;
use crate::error::{Result, Span};
use crate::limits::{MAX_DEPTH, MAX_TERMS, MAX_TOTAL_TERMS};
use crate::syntax::{Binary, Form, Node, Type, Unary};
use bulkhead_abi::contract::Expr::{self, Const};
use bulkhead_abi::contract::Operator::{self, *};

/// When the gate evaluates an expression.
#[derive(Clone, Copy, PartialEq)]
pub enum Time {
    Before,
    After,
}

/// The meaning of a name, `*name`, `old(*name)` or `name->member`, if it has one here.
pub type Scope<'s> = &'s dyn Fn(&Node) -> Result<Option<Expr>>;

impl Globals<'_> {
    pub fn expression(&self, node: &Node, scope: Scope) -> Result<Expr> {
        let lower = |node| self.expression(node, scope);
        let expr = match &node.form {
            Form::Number(value) => Some(Const(*value)),
            Form::SizeOf(ty) => {
                let help = "use a number, a pointer, or a struct that is declared above";
                let unknown = || node.span.problem("this type has no known size", help);
                Some(Const(self.size_of(*ty).ok_or_else(unknown)?.into()))
            }
            Form::Unary(Unary::Negate, a) => apply(Subtract, Const(0), lower(a)?),
            Form::Unary(Unary::Complement, a) => apply(Subtract, Const(-1), lower(a)?),
            Form::Unary(Unary::Not, a) => Some(choose(lower(a)?, Const(0), Const(1))),
            Form::Binary(operator, of) => binary(*operator, lower(&of[0])?, lower(&of[1])?),
            Form::Choose(of) => Some(choose(lower(&of[0])?, lower(&of[1])?, lower(&of[2])?)),
            Form::Name(_) | Form::Member(..) | Form::Cell(_) | Form::OldCell(_) => {
                Some(scope(node)?.map_or_else(|| self.global(node), Ok)?)
            }
        };
        self.terms.set(self.terms.get() + 1);
        node.span.at_most(self.terms.get(), MAX_TOTAL_TERMS, "terms in the contract")?;
        let expr = bounded(expr, node.span)?;
        if let Form::Binary(Binary::Remainder | Binary::BitXor, _) = node.form {
            // These two repeat their operands.
            self.terms.set(self.terms.get() + measure(&expr).0);
        }
        Ok(expr)
    }

    pub fn constant(&self, node: &Node) -> Result<i128> {
        match self.expression(node, &|_| Ok(None))? {
            Const(value) => Ok(value),
            _ => node.span.fail("expected a constant", "use numbers and `const` names"),
        }
    }

    /// A constant that a function can return.
    pub fn constant_of(&self, node: &Node, returns: Type) -> Result<i128> {
        let value = self.constant(node)?;
        let (fits, help) = match returns.integer() {
            Some(scalar) => (scalar.value(value as u64) == value, "use a value of that type"),
            None if returns.is_pointer() => (value == 0, "a pointer can only be `NULL`"),
            None => (false, "only an integer or a pointer has a failure value; remove this one"),
        };
        node.span.require(fits, &format!("{value} does not fit the return type"), help)?;
        Ok(value)
    }

    fn global(&self, node: &Node) -> Result<Expr> {
        let Form::Name(name) = node.form else {
            let help = "only the attributes of a function and its parameters can use `*` and `->`";
            return node.span.fail("this value is not available here", help);
        };
        match self.constants.get(name) {
            Some(value) => Ok(Const(*value)),
            None if name == "NULL" => Ok(Const(0)),
            None => node.span.fail(
                format!("`{name}` is not known here"),
                format!("check its spelling, or declare it above: `const {name} = 1;`"),
            ),
        }
    }
}

/// Refuses an expression that is too large for a gate, or that had no value.
pub fn bounded(expr: Option<Expr>, span: Span) -> Result<Expr> {
    let help = "divide by something other than 0, and shift by 0 to 64 bits";
    let expr = expr.ok_or_else(|| span.problem("this overflows or has no value", help))?;
    let (terms, depth) = measure(&expr);
    span.at_most(terms, MAX_TERMS, "terms in one expression")?;
    span.at_most(depth, MAX_DEPTH, "levels in one expression")?;
    Ok(expr)
}

/// Its terms and its depth.
fn measure(expr: &Expr) -> (usize, usize) {
    let operands: &[Expr] = match expr {
        Expr::Binary(_, operands) => &operands[..],
        Expr::Choose(operands) => &operands[..],
        _ => &[],
    };
    operands.iter().map(measure).fold((1, 1), |all, one| (all.0 + one.0, all.1.max(one.1 + 1)))
}

fn binary(operator: Binary, a: Expr, b: Expr) -> Option<Expr> {
    match operator {
        Binary::Direct(operator) => apply(operator, a, b),
        Binary::Swapped(operator) => apply(operator, b, a),
        Binary::And => Some(choose(a, truth(b)?, Const(0))),
        Binary::Or => Some(choose(a, Const(1), truth(b)?)),
        Binary::Remainder => {
            let quotient = apply(Divide, a.clone(), b.clone())?;
            apply(Subtract, a, apply(Multiply, quotient, b)?)
        }
        Binary::BitXor => {
            apply(Subtract, apply(BitOr, a.clone(), b.clone())?, apply(BitAnd, a, b)?)
        }
    }
}

pub fn apply(operator: Operator, a: Expr, b: Expr) -> Option<Expr> {
    match (a, b) {
        (Const(a), Const(b)) => operator.apply(a, b).map(Const),
        (_, Const(0)) if operator == Divide => None,
        (a, Const(1)) if operator == Multiply => Some(a),
        (a, b) => Some(Expr::Binary(operator, Box::new([a, b]))),
    }
}

pub fn choose(condition: Expr, yes: Expr, no: Expr) -> Expr {
    match condition {
        Const(0) => no,
        Const(_) => yes,
        _ => Expr::Choose(Box::new([condition, yes, no])),
    }
}

/// 1 if `expr` is not zero, and otherwise 0.
fn truth(expr: Expr) -> Option<Expr> {
    if is_boolean(&expr) { Some(expr) } else { apply(NotEqual, expr, Const(0)) }
}

fn is_boolean(expr: &Expr) -> bool {
    match expr {
        Const(0 | 1) | Expr::Binary(Equal | NotEqual | Less | LessOrEqual, _) => true,
        Expr::Choose(operands) => operands[1..].iter().all(is_boolean),
        _ => false,
    }
}
