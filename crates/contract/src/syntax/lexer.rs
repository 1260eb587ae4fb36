//! Splits text into C's tokens.

use crate::error::{Result, Span};
use crate::limits::MAX_WORD;

const PAIRS: [&str; 10] = ["...", "->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];
const SINGLES: &str = "()[]{};,:?=*+-/%&|^~!<>";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Word,
    Number(i128),
    /// Its text includes the quotes.
    Quoted,
    Symbol,
    End,
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub span: Span,
}

/// The last token, and no other, is [`Kind::End`].
pub fn tokens(text: &str) -> Result<Vec<Token<'_>>> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut start = skip_blanks(text, 0)?;
    while let Some(first) = text[start..].chars().next() {
        let token = token(&text[start..], first, start)?;
        token.span.at_most(token.text.len(), MAX_WORD, "characters in one word")?;
        tokens.push(token);
        start = skip_blanks(text, token.span.end)?;
    }
    let end = tokens.last().map_or(0, |last| last.span.end);
    tokens.push(Token { kind: Kind::End, text: "", span: Span { start: end, end } });
    Ok(tokens)
}

fn skip_blanks(text: &str, start: usize) -> Result<usize> {
    let mut rest = &text[start..];
    loop {
        rest = rest.trim_start();
        let start = text.len() - rest.len();
        if rest.starts_with("//") {
            rest = rest.trim_start_matches(|c| c != '\n' && c != '\r');
        } else if let Some(comment) = rest.strip_prefix("/*") {
            let opening = Span { start, end: start + 2 };
            let unclosed = || opening.problem("this comment never ends", "close it with `*/`");
            rest = comment.split_once("*/").ok_or_else(unclosed)?.1;
        } else {
            return Ok(start);
        }
    }
}

fn token(rest: &str, first: char, start: usize) -> Result<Token<'_>> {
    let span = |length| Span { start, end: start + length };
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (kind, length) = if in_word(first) {
        let length = rest.find(|c| !in_word(c)).unwrap_or(rest.len());
        match first {
            '0'..='9' => (Kind::Number(number(&rest[..length], span(length))?), length),
            _ => (Kind::Word, length),
        }
    } else if first == '"' {
        match rest[1..].find(['"', '\n']).map(|inside| inside + 2) {
            Some(length) if rest[..length].ends_with('"') => (Kind::Quoted, length),
            _ => return span(1).fail("this text never ends", "close it with `\"`"),
        }
    } else if let Some(symbol) = PAIRS.iter().find(|symbol| rest.starts_with(**symbol)) {
        (Kind::Symbol, symbol.len())
    } else if SINGLES.contains(first) {
        (Kind::Symbol, 1)
    } else {
        let help = match first {
            '#' => "there is no preprocessor: write `const NAME = 1;`, or `//` for a comment",
            '.' => "numbers are whole, and a member is written `object->member`",
            _ => "outside comments, a contract is ASCII with straight quotes",
        };
        return span(first.len_utf8()).fail(format!("unexpected character {first:?}"), help);
    };
    Ok(Token { kind, text: &rest[..length], span: span(length) })
}

fn number(word: &str, span: Span) -> Result<i128> {
    let word = word.to_ascii_lowercase();
    let digits = word.trim_end_matches(['u', 'l']);
    let parsed = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None if digits.starts_with('0') => u64::from_str_radix(digits, 8),
        None => digits.parse(),
    };
    let help = "write a number of at most 64 bits as in C: 255, 0xff or 0377";
    parsed.map(i128::from).or_else(|_| span.fail("this is not a valid number", help))
}
