//! C's expressions, with C's precedence.

use super::lexer::Kind;
use super::parser::Parser;
use super::{Binary, Form, Name, Node, Unary};
use crate::error::{Result, Span};
use crate::limits::{MAX_DEPTH, MAX_TERMS};
use bulkhead_abi::contract::Operator::*;

const EQUALITY: u8 = 6;
const ORDER: u8 = 7;

/// An operator, and how tightly it binds.
fn infix(symbol: &str) -> Option<(Binary, u8)> {
    Some(match symbol {
        "||" => (Binary::Or, 1),
        "&&" => (Binary::And, 2),
        "|" => (Binary::Direct(BitOr), 3),
        "^" => (Binary::BitXor, 4),
        "&" => (Binary::Direct(BitAnd), 5),
        "==" => (Binary::Direct(Equal), EQUALITY),
        "!=" => (Binary::Direct(NotEqual), EQUALITY),
        "<" => (Binary::Direct(Less), ORDER),
        "<=" => (Binary::Direct(LessOrEqual), ORDER),
        ">" => (Binary::Swapped(Less), ORDER),
        ">=" => (Binary::Swapped(LessOrEqual), ORDER),
        "<<" => (Binary::Direct(ShiftLeft), 8),
        ">>" => (Binary::Direct(ShiftRight), 8),
        "+" => (Binary::Direct(Add), 9),
        "-" => (Binary::Direct(Subtract), 9),
        "*" => (Binary::Direct(Multiply), 10),
        "/" => (Binary::Direct(Divide), 10),
        "%" => (Binary::Remainder, 10),
        _ => return None,
    })
}

impl<'a> Parser<'a> {
    pub fn expression(&mut self) -> Result<Node<'a>> {
        self.terms = 0;
        self.conditional(1)
    }

    fn node(&mut self, start: Span, form: Form<'a>) -> Result<Node<'a>> {
        self.terms += 1;
        self.behind().at_most(self.terms, MAX_TERMS, "terms in one expression")?;
        Ok(Node { form, span: start.to(self.behind()) })
    }

    fn conditional(&mut self, depth: usize) -> Result<Node<'a>> {
        let condition = self.binary(0, depth)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let yes = self.conditional(depth + 1)?;
        self.expect(":")?;
        let no = self.conditional(depth + 1)?;
        self.node(condition.span, Form::Choose(Box::new([condition, yes, no])))
    }

    /// Operands joined by operators that bind more tightly than `floor`.
    fn binary(&mut self, floor: u8, depth: usize) -> Result<Node<'a>> {
        let mut left = self.unary(depth)?;
        let mut last_level = 0;
        while let Some((operator, level)) = infix(self.peek().text).filter(|(_, at)| *at > floor) {
            // C reads `0 <= a <= 9` as always true, and the check would be lost in silence.
            let chained = level == last_level && matches!(level, EQUALITY | ORDER);
            let help = "join them with `&&`, as in `0 <= a && a <= 9`";
            self.advance().span.require(!chained, "comparisons do not chain", help)?;
            let right = self.binary(level, depth + 1)?;
            left = self.node(left.span, Form::Binary(operator, Box::new([left, right])))?;
            last_level = level;
        }
        Ok(left)
    }

    fn unary(&mut self, depth: usize) -> Result<Node<'a>> {
        let first = self.peek();
        first.span.at_most(depth, MAX_DEPTH, "levels in one expression")?;
        let form = if let Kind::Number(value) = first.kind {
            self.advance();
            Form::Number(value)
        } else if let Some(name) = self.optional_name() {
            self.after_name(name, depth)?
        } else if self.eat("(") {
            let inside = self.conditional(depth + 1)?;
            self.expect(")")?;
            return Ok(Node { span: first.span.to(self.behind()), ..inside });
        } else if self.eat("*") {
            Form::Cell(self.name()?)
        } else {
            let operator = match first.text {
                "-" => Unary::Negate,
                "!" => Unary::Not,
                "~" => Unary::Complement,
                _ => return self.unexpected("an expression", "write a number or a name"),
            };
            self.advance();
            Form::Unary(operator, Box::new(self.unary(depth + 1)?))
        };
        self.node(first.span, form)
    }

    fn after_name(&mut self, name: Name<'a>, depth: usize) -> Result<Form<'a>> {
        if self.eat("->") {
            return Ok(Form::Member(name, self.name()?));
        }
        if !self.eat("(") {
            return Ok(Form::Name(name.text));
        }
        let form = match name.text {
            "min" | "max" => {
                let first = self.conditional(depth + 1)?;
                self.expect(",")?;
                let operands = Box::new([first, self.conditional(depth + 1)?]);
                Form::Binary(Binary::Direct(if name.text == "min" { Min } else { Max }), operands)
            }
            "old" => {
                self.expect("*")?;
                Form::OldCell(self.name()?)
            }
            "sizeof" => {
                let base = self.base_type()?;
                Form::SizeOf(self.stars(base)?)
            }
            other => {
                let help =
                    "expressions have `min(a, b)`, `max(a, b)`, `old(*p)` and `sizeof(type)`";
                return name.span.fail(format!("unknown function `{other}`"), help);
            }
        };
        self.expect(")")?;
        Ok(form)
    }
}
