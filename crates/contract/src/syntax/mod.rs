//! From text to declarations. Typedefs and `using` names are replaced here; no other name is
//! looked up.

mod attributes;
mod declarations;
mod expressions;
mod lexer;
mod parser;
mod types;

use crate::error::{Result, Span};
use bulkhead_abi::contract::Scalar;
use parser::Parser;
use std::rc::Rc;

pub fn parse(text: &str) -> Result<File<'_>> {
    Parser::new(text)?.file()
}

/// The SONAME in a contract's first statement.
pub fn library(text: &str) -> Option<&str> {
    Parser::new(text).and_then(|mut parser| parser.library()).ok()
}

pub struct File<'a> {
    pub library: &'a str,
    pub items: Vec<Item<'a>>,
}

pub enum Item<'a> {
    Constant(Name<'a>, Node<'a>),
    Struct(Struct<'a>),
    Function(Declaration<'a>),
}

#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub text: &'a str,
    pub span: Span,
}

pub struct Struct<'a> {
    pub name: Name<'a>,
    pub fields: Vec<Declaration<'a>>,
    pub attributes: Vec<Rc<Attribute<'a>>>,
}

/// A function, a parameter or a field.
pub struct Declaration<'a> {
    /// Empty for a parameter that has none.
    pub name: Name<'a>,
    pub ty: Type<'a>,
    /// For a function, and a function pointer that is written out in place.
    pub signature: Option<Signature<'a>>,
    pub attributes: Vec<Rc<Attribute<'a>>>,
}

pub struct Signature<'a> {
    pub returns: Type<'a>,
    pub params: Vec<Declaration<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Type<'a> {
    pub base: Base<'a>,
    /// Whether the base is `const`.
    pub constant: bool,
    pub pointers: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Base<'a> {
    Void,
    Scalar(Scalar),
    Struct(&'a str),
    Function,
}

impl<'a> Type<'a> {
    pub fn of(base: Base<'a>) -> Self {
        Self { base, constant: false, pointers: 0 }
    }

    pub fn is_pointer(self) -> bool {
        self.pointers > 0
    }

    pub fn is_void(self) -> bool {
        self.base == Base::Void && !self.is_pointer()
    }

    pub fn scalar(self) -> Option<Scalar> {
        match self.base {
            Base::Scalar(scalar) if !self.is_pointer() => Some(scalar),
            _ => None,
        }
    }

    pub fn integer(self) -> Option<Scalar> {
        self.scalar().filter(|scalar| !scalar.is_float())
    }

    /// What a pointer points to.
    pub fn target(self) -> Option<Self> {
        Some(Self { pointers: self.pointers.checked_sub(1)?, ..self })
    }

    pub fn points_to_bytes(self) -> bool {
        self.pointers == 1
            && matches!(self.base, Base::Void | Base::Scalar(Scalar::I8 | Scalar::U8))
    }
}

pub struct Attribute<'a> {
    pub name: Name<'a>,
    pub arguments: Vec<Argument<'a>>,
    pub tokens: usize,
}

pub struct Argument<'a> {
    pub label: Option<Name<'a>>,
    pub value: Node<'a>,
    /// The value as written, on one line and without comments.
    pub quote: String,
}

/// An expression.
pub struct Node<'a> {
    pub form: Form<'a>,
    pub span: Span,
}

pub enum Form<'a> {
    Number(i128),
    Name(&'a str),
    /// `object->member`
    Member(Name<'a>, Name<'a>),
    /// `*cell`
    Cell(Name<'a>),
    /// `old(*cell)`
    OldCell(Name<'a>),
    SizeOf(Type<'a>),
    Unary(Unary, Box<Node<'a>>),
    Binary(Binary, Box<[Node<'a>; 2]>),
    Choose(Box<[Node<'a>; 3]>),
}

#[derive(Clone, Copy)]
pub enum Unary {
    Negate,
    Not,
    Complement,
}

/// An operator that the tables have, or one that the compiler writes with those.
#[derive(Clone, Copy)]
pub enum Binary {
    Direct(bulkhead_abi::contract::Operator),
    Swapped(bulkhead_abi::contract::Operator),
    And,
    Or,
    Remainder,
    BitXor,
}
