//! Reports that show a line of the policy.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use std::fmt;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// Displays as a whole report, which starts with `error:`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn unreadable(path: &Path, cause: &io::Error) -> Self {
        let title = format!("cannot read the policy {}: {cause}", path.display());
        let group = Group::with_title(Level::ERROR.primary_title(printable(&title)));
        Self::render(group, "give the path of a TOML file saved as UTF-8")
    }

    fn render(group: Group, help: &str) -> Self {
        let help = help.lines().map(|line| Level::HELP.message(printable(line)));
        Self(Renderer::plain().render(&[group.elements(help)]))
    }
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub(crate) struct Source {
    name: String,
    pub text: String,
}

impl Source {
    pub fn new(path: &Path, text: &str) -> Arc<Self> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Arc::new(Self { name: printable(&path.to_string_lossy()), text })
    }

    pub fn error(&self, span: Range<usize>, message: &str, help: &str) -> Error {
        // The renderer does not know the C1 controls. Their replacement is as long in UTF-8.
        let text = self.text.replace(|c| ('\u{80}'..='\u{9f}').contains(&c), "¿");
        let span = text.floor_char_boundary(span.start)..text.ceil_char_boundary(span.end);
        let line =
            Snippet::source(text).path(&self.name).annotation(AnnotationKind::Primary.span(span));
        Error::render(Level::ERROR.primary_title(printable(message)).element(line), help)
    }

    pub fn locate<T>(self: &Arc<Self>, value: T, span: Range<usize>) -> Located<T> {
        Located { value, source: self.clone(), span }
    }
}

/// A value and its place in the policy. Only the value is compared.
#[derive(Clone)]
pub struct Located<T> {
    pub value: T,
    source: Arc<Source>,
    span: Range<usize>,
}

impl<T> Located<T> {
    /// Shows `message` at the value's line. Its later lines, if any, are the next steps.
    pub fn error(&self, message: &str) -> Error {
        let (message, help) = message.split_once('\n').unwrap_or((message, ""));
        self.source.error(self.span.clone(), message, help)
    }

    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Located<U> {
        Located { value: change(self.value), source: self.source, span: self.span }
    }
}

impl<T: PartialEq> PartialEq for Located<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: fmt::Debug> fmt::Debug for Located<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.value.fmt(formatter)
    }
}
