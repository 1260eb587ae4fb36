//! C's types, as x86-64 Linux has them.

use super::lexer::Kind;
use super::parser::Parser;
use super::{Base, Name, Type};
use crate::error::Result;
use crate::limits::MAX_POINTERS;
use bulkhead_abi::contract::Scalar::{self, *};

const SPECIFIERS: [&str; 9] =
    ["void", "char", "short", "int", "long", "signed", "unsigned", "float", "double"];

/// A contract's own typedef hides one of these, so adding to them breaks no contract.
fn predefined(name: &str) -> Option<Scalar> {
    Some(match name {
        "i8" | "int8_t" => I8,
        "u8" | "uint8_t" | "uchar" | "bool" | "_Bool" => U8,
        "i16" | "int16_t" => I16,
        "u16" | "uint16_t" | "ushort" => U16,
        "i32" | "int32_t" => I32,
        "u32" | "uint32_t" | "uint" => U32,
        "i64" | "int64_t" | "ssize_t" | "ptrdiff_t" | "intptr_t" | "off_t" | "off64_t" => I64,
        "u64" | "uint64_t" | "size_t" | "uintptr_t" | "ulong" => U64,
        _ => return None,
    })
}

fn combine(mut words: Vec<&str>) -> Option<Base<'static>> {
    words.sort_unstable();
    let (sign, size): (Vec<_>, Vec<_>) = words.into_iter().partition(|w| w.ends_with("signed"));
    let (signed, unsigned) = match size[..] {
        ["void"] if sign.is_empty() => return Some(Base::Void),
        ["float"] if sign.is_empty() => (F32, F32),
        ["double"] if sign.is_empty() => (F64, F64),
        ["char"] => (I8, U8),
        ["short"] | ["int", "short"] => (I16, U16),
        [] | ["int"] => (I32, U32),
        ["long"] | ["int", "long"] | ["long", "long"] | ["int", "long", "long"] => (I64, U64),
        _ => return None,
    };
    match sign[..] {
        [] | ["signed"] => Some(Base::Scalar(signed)),
        ["unsigned"] => Some(Base::Scalar(unsigned)),
        _ => None,
    }
}

impl<'a> Parser<'a> {
    /// A type without its stars.
    pub fn base_type(&mut self) -> Result<Type<'a>> {
        let mut constant = self.qualifiers();
        let first = self.peek();
        let mut words = Vec::new();
        while SPECIFIERS.contains(&self.peek().text) {
            words.push(self.advance().text);
            constant |= self.qualifiers();
        }
        let mut ty = if !words.is_empty() {
            let span = first.span.to(self.behind());
            let help = "use an integer of up to 64 bits, `float` or `double`";
            Type::of(combine(words).ok_or_else(|| span.problem("unsupported type", help))?)
        } else if self.eat("struct") {
            Type::of(Base::Struct(self.name()?.text))
        } else if first.kind == Kind::Word {
            let name = self.name()?;
            self.named_type(name)?
        } else {
            return self.unexpected("a type", "a declaration starts with its type, as in C");
        };
        constant |= self.qualifiers();
        ty.constant |= constant && !ty.is_pointer();
        Ok(ty)
    }

    fn named_type(&self, name: Name) -> Result<Type<'a>> {
        let predefined = || predefined(name.text).map(|scalar| Type::of(Base::Scalar(scalar)));
        self.types.get(name.text).copied().or_else(predefined).ok_or_else(|| {
            let help = match name.text {
                "enum" => "write `int` for the type, and `const NAME = 1;` for its values".into(),
                "union" => "unions are not available in this version".into(),
                "library" => "a contract serves one library: start another file".into(),
                other => format!("declare it first, as in `typedef unsigned long {other};`"),
            };
            name.span.problem(format!("unknown type `{}`", name.text), help)
        })
    }

    pub fn stars(&mut self, mut ty: Type<'a>) -> Result<Type<'a>> {
        while self.eat("*") {
            ty.pointers += 1;
            self.behind().at_most(ty.pointers.into(), MAX_POINTERS.into(), "levels of pointer")?;
            self.qualifiers();
        }
        Ok(ty)
    }

    /// Whether `const` is among them.
    fn qualifiers(&mut self) -> bool {
        let mut constant = false;
        while matches!(self.peek().text, "const" | "volatile" | "restrict") {
            constant |= self.advance().text == "const";
        }
        constant
    }

    pub fn define_type(&mut self, name: Name<'a>, ty: Type<'a>) -> Result<()> {
        match self.types.insert(name.text, ty) {
            Some(earlier) if earlier != ty => {
                name.span.fail(format!("`{}` is declared twice", name.text), "rename one of them")
            }
            _ => Ok(()),
        }
    }
}
