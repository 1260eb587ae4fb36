//! `[[name(argument, label: argument), name]]`, and the `using` names that stand for such lists.

use super::lexer::Kind;
use super::parser::Parser;
use super::{Argument, Attribute};
use crate::error::Result;
use crate::limits::{MAX_ARGUMENTS, MAX_ATTRIBUTE_TOKENS, MAX_ATTRIBUTES};
use std::rc::Rc;

impl<'a> Parser<'a> {
    /// Any number of lists, as one.
    pub fn attributes(&mut self) -> Result<Vec<Rc<Attribute<'a>>>> {
        let mut attributes = Vec::new();
        while self.eat("[") {
            let help = "attributes go in double brackets; for an array, write `int *a [[in(4)]]`";
            self.behind().require(self.peek().text == "[", "expected `[[`", help)?;
            self.advance();
            for written in self.list("]", (MAX_ATTRIBUTES, "attributes"), Self::attribute)? {
                let span = written.name.span;
                let meant = match self.aliases.get(written.name.text) {
                    Some(alias) if written.arguments.is_empty() => alias.clone(),
                    _ => vec![Rc::new(written)],
                };
                self.attribute_tokens += meant.iter().map(|each| each.tokens).sum::<usize>();
                span.at_most(self.attribute_tokens, MAX_ATTRIBUTE_TOKENS, "tokens in attributes")?;
                attributes.extend(meant);
                span.at_most(attributes.len(), MAX_ATTRIBUTES, "attributes")?;
            }
            self.expect("]")?;
        }
        Ok(attributes)
    }

    /// What follows `using`.
    pub fn alias(&mut self) -> Result<()> {
        let name = self.name()?;
        self.expect("=")?;
        let attributes = self.attributes()?;
        if attributes.is_empty() {
            return self.unexpected("attributes", "write `using status = [[on_fault(-1)]];`");
        }
        if self.aliases.insert(name.text, attributes).is_some() {
            return name.span.fail(format!("`{}` is declared twice", name.text), "rename one");
        }
        Ok(())
    }

    fn attribute(&mut self) -> Result<Attribute<'a>> {
        let start = self.position;
        let name = self.name()?;
        let mut arguments = Vec::new();
        if self.eat("(") {
            arguments = self.list(")", (MAX_ARGUMENTS, "arguments"), Self::argument)?;
        }
        Ok(Attribute { name, arguments, tokens: self.position - start })
    }

    fn argument(&mut self) -> Result<Argument<'a>> {
        let mut label = None;
        if self.peek().kind == Kind::Word && self.ahead(1).text == ":" {
            label = self.optional_name();
            self.advance();
        }
        let start = self.position;
        let value = self.expression()?;
        Ok(Argument { label, value, quote: self.quote(start) })
    }
}
