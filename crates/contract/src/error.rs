//! Reports that show a line of the contract.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use std::io;

/// Displays as a whole report, which starts with `error:`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn unreadable(file_name: &str, cause: &io::Error) -> Self {
        let title = printable(&format!("cannot read the contract {file_name}: {cause}"));
        let group = Group::with_title(Level::ERROR.primary_title(title));
        Self::render(group, "give the path of a contract saved as UTF-8")
    }

    fn render(group: Group, help: &str) -> Self {
        Self(Renderer::plain().render(&[group.element(Level::HELP.message(help))]))
    }
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub type Result<T> = std::result::Result<T, Problem>;

/// Byte offsets into the contract.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }

    pub fn problem(self, message: impl Into<String>, help: impl Into<String>) -> Problem {
        Problem { span: self, message: message.into(), help: help.into(), user: None }
    }

    pub fn fail<T>(self, message: impl Into<String>, help: impl Into<String>) -> Result<T> {
        Err(self.problem(message, help))
    }

    pub fn require(self, holds: bool, message: &str, help: &str) -> Result<()> {
        if holds { Ok(()) } else { self.fail(message, help) }
    }

    pub fn at_most(self, count: usize, limit: usize, things: &str) -> Result<()> {
        if count > limit {
            return self.fail(format!("too many {things}"), format!("use at most {limit}"));
        }
        Ok(())
    }
}

#[derive(Debug)]
pub struct Problem {
    span: Span,
    message: String,
    help: String,
    /// The declaration that a `using` name brought the mistake into.
    user: Option<Span>,
}

impl Problem {
    pub fn within(mut self, declaration: Span) -> Self {
        self.user = (self.span.end < declaration.start).then_some(declaration);
        self
    }

    pub fn report(self, text: &str, file_name: &str) -> Error {
        // The renderer does not know the C1 controls. Their replacement is as long in UTF-8.
        let text = text.replace(|c| ('\u{80}'..='\u{9f}').contains(&c), "¿");
        let user =
            self.user.map(|at| AnnotationKind::Context.span(at.start..at.end).label("used here"));
        let lines = Snippet::source(text)
            .path(printable(file_name))
            .annotation(AnnotationKind::Primary.span(self.span.start..self.span.end))
            .annotations(user);
        Error::render(Level::ERROR.primary_title(self.message).element(lines), &self.help)
    }
}
