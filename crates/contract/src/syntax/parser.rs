//! The parser's state, and its steps over tokens.

use super::lexer::{self, Kind, Token};
use super::{Attribute, Name, Type};
use crate::error::{Result, Span};
use crate::limits::MAX_QUOTE;
use std::collections::HashMap;
use std::rc::Rc;

pub struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    pub position: usize,
    /// Typedefs and structs.
    pub types: HashMap<&'a str, Type<'a>>,
    /// What each `using` name stands for.
    pub aliases: HashMap<&'a str, Vec<Rc<Attribute<'a>>>>,
    pub attribute_tokens: usize,
    /// Terms so far in the current expression.
    pub terms: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        Ok(Self {
            tokens: lexer::tokens(text)?,
            position: 0,
            types: HashMap::new(),
            aliases: HashMap::new(),
            attribute_tokens: 0,
            terms: 0,
        })
    }

    pub fn ahead(&self, distance: usize) -> Token<'a> {
        self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    pub fn peek(&self) -> Token<'a> {
        self.ahead(0)
    }

    pub fn advance(&mut self) -> Token<'a> {
        let token = self.peek();
        self.position += usize::from(token.kind != Kind::End);
        token
    }

    /// The last token that was read.
    pub fn behind(&self) -> Span {
        self.tokens[self.position.saturating_sub(1)].span
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.peek().text == text;
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) {
            return Ok(());
        }
        // What is missing belongs after the last token, which may be lines before the next.
        let message = format!("expected `{text}`, found {}", self.describe_next());
        self.behind().fail(message, format!("add `{text}` after this"))
    }

    pub fn unexpected<T>(&self, wanted: &str, help: &str) -> Result<T> {
        self.peek().span.fail(format!("expected {wanted}, found {}", self.describe_next()), help)
    }

    fn describe_next(&self) -> String {
        match self.peek().kind {
            Kind::End => "the end of the file".into(),
            Kind::Quoted => "text in quotes".into(),
            _ => format!("`{}`", self.peek().text),
        }
    }

    pub fn optional_name(&mut self) -> Option<Name<'a>> {
        let Token { kind: Kind::Word, text, span } = self.peek() else { return None };
        self.advance();
        Some(Name { text, span })
    }

    pub fn name(&mut self) -> Result<Name<'a>> {
        match self.optional_name() {
            Some(name) => Ok(name),
            None => self.unexpected("a name", "a name has letters, digits and `_`, as in C"),
        }
    }

    /// Items between commas, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        (limit, things): (usize, &str),
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            self.peek().span.at_most(items.len() + 1, limit, things)?;
            items.push(item(self)?);
            if !self.eat(",") && self.peek().text != close {
                let message = format!("expected `,` or `{close}`, found {}", self.describe_next());
                return self.behind().fail(message, "add one of them after this");
            }
        }
        Ok(items)
    }

    /// The tokens read since `position`, with one space wherever the text parts them.
    pub fn quote(&self, position: usize) -> String {
        let mut quote = String::new();
        let mut end = usize::MAX;
        for token in &self.tokens[position..self.position] {
            if quote.len() + token.text.len() > MAX_QUOTE {
                return quote + "...";
            }
            if token.span.start > end {
                quote.push(' ');
            }
            quote.push_str(token.text);
            end = token.span.end;
        }
        quote
    }
}
