//! Checks attributes against their grammar, so that none is ever ignored.

use crate::error::{Result, Span};
use crate::syntax::{Attribute, Declaration, Form, Name, Node};
use bulkhead_abi::contract::Flow;
use std::rc::Rc;

impl<'a> Declaration<'a> {
    pub fn attribute(&self, name: &str) -> Option<&Attribute<'a>> {
        self.attributes.iter().map(Rc::as_ref).find(|each| each.name.text == name)
    }

    /// Its `in`, `out` or `inout`.
    pub fn flow(&self) -> Option<(Flow, &Attribute<'a>)> {
        let flows = [(Flow::In, "in"), (Flow::Out, "out"), (Flow::InOut, "inout")];
        flows.into_iter().find_map(|(flow, name)| Some((flow, self.attribute(name)?)))
    }

    /// The attribute that says what it is: at most one of `kinds`, beside which only its own
    /// companions may stand.
    pub fn kind(&self, kinds: &[(&str, &[&str])]) -> Result<Option<&Attribute<'a>>> {
        let Some(first) = self.attributes.first() else { return Ok(None) };
        let found = kinds.iter().find_map(|(name, rest)| Some((self.attribute(name)?, *rest)));
        let Some((kind, companions)) = found else {
            let Name { text, span } = first.name;
            let fitting = kinds.iter().filter(|(_, companions)| companions.contains(&text));
            let fitting: Vec<_> = fitting.map(|(name, _)| *name).collect();
            if !fitting.is_empty() {
                let help = format!("add one of: {}", fitting.join(", "));
                return span.fail(format!("`{text}` cannot stand alone"), help);
            }
            return misplaced(first, &kinds.iter().map(|(name, _)| *name).collect::<Vec<_>>());
        };
        check(&self.attributes, &[&[kind.name.text], companions].concat(), &[])?;
        Ok(Some(kind))
    }
}

/// Allows each of `once` at most once, each of `many` freely, and nothing else.
pub fn check(attributes: &[Rc<Attribute>], once: &[&str], many: &[&str]) -> Result<()> {
    for (position, attribute) in attributes.iter().enumerate() {
        let Name { text, span } = attribute.name;
        if !once.contains(&text) && !many.contains(&text) {
            return misplaced(attribute, &[once, many].concat());
        }
        if once.contains(&text) && attributes[..position].iter().any(|it| it.name.text == text) {
            return span.fail(format!("`{text}` is given twice"), "remove one");
        }
    }
    Ok(())
}

fn misplaced<T>(attribute: &Attribute, allowed: &[&str]) -> Result<T> {
    let Name { text, span } = attribute.name;
    let help = match allowed {
        [] => "remove it".into(),
        _ => format!("the attributes that fit here are: {}", allowed.join(", ")),
    };
    span.fail(format!("`{text}` is not an attribute that fits here"), help)
}

type Labelled<'s, 'a, const N: usize> = [Option<&'s Node<'a>>; N];

impl<'a> Attribute<'a> {
    pub fn span(&self) -> Span {
        self.name.span
    }

    /// Exactly `P` plain arguments, and the value of each label. `usage` is an example.
    pub fn take<const P: usize, const L: usize>(
        &self,
        labels: [&str; L],
        usage: &str,
    ) -> Result<([&Node<'a>; P], Labelled<'_, 'a, L>)> {
        let (plain, labelled) = self.take_any(labels, usage)?;
        let plain = plain.try_into().or_else(|_| {
            let message = format!("wrong number of arguments for `{}`", self.name.text);
            self.span().fail(message, format!("write it like `{usage}`"))
        })?;
        Ok((plain, labelled))
    }

    pub fn take_any<const L: usize>(
        &self,
        labels: [&str; L],
        usage: &str,
    ) -> Result<(Vec<&Node<'a>>, Labelled<'_, 'a, L>)> {
        let mut plain = Vec::new();
        let mut labelled = [None; L];
        for argument in &self.arguments {
            let Some(Name { text, span }) = argument.label else {
                plain.push(&argument.value);
                continue;
            };
            let Some(position) = labels.iter().position(|label| *label == text) else {
                let message = format!("`{}` has no argument `{text}` here", self.name.text);
                return span.fail(message, format!("write it like `{usage}`"));
            };
            if labelled[position].replace(&argument.value).is_some() {
                return span.fail(format!("`{text}` is given twice"), "remove one");
            }
        }
        Ok((plain, labelled))
    }

    pub fn take_nothing(&self) -> Result<()> {
        self.take::<0, 0>([], self.name.text).map(drop)
    }

    pub fn missing<T>(&self, label: &str, usage: &str) -> Result<T> {
        let message = format!("`{}` needs `{label}:`", self.name.text);
        self.span().fail(message, format!("write it like `{usage}`"))
    }
}

impl<'a> Node<'a> {
    pub fn name(&self) -> Result<Name<'a>> {
        match self.form {
            Form::Name(text) => Ok(Name { text, span: self.span }),
            _ => self.span.fail("expected a name", "write the name alone"),
        }
    }

    pub fn member(&self) -> Result<(Name<'a>, Name<'a>)> {
        match self.form {
            Form::Member(object, member) => Ok((object, member)),
            _ => self.span.fail("expected a member of an object", "write it like `stream->name`"),
        }
    }
}
