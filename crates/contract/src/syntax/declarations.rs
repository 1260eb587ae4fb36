//! Statements: the library, constants, typedefs, structs and functions.

use super::lexer::Kind;
use super::parser::Parser;
use super::{Base, Declaration, File, Item, Name, Signature, Struct, Type};
use crate::error::Result;
use bulkhead_abi::contract::{MAX_FIELDS, MAX_PARAMS};

/// Function pointers among the parameters of function pointers.
const MAX_NESTING: usize = 4;
const LIBRARY_HELP: &str = "start with the library's SONAME, as in `library \"libz.so.1\";`";

impl<'a> Parser<'a> {
    pub fn library(&mut self) -> Result<&'a str> {
        if !self.eat("library") {
            return self.unexpected("`library`", LIBRARY_HELP);
        }
        if self.peek().kind != Kind::Quoted {
            return self.unexpected("a name in quotes", LIBRARY_HELP);
        }
        let token = self.advance();
        let soname = token.text.trim_matches('"');
        let allowed = |c: char| c.is_ascii_graphic() && c != '/' && c != '\\';
        let valid = !soname.is_empty() && soname.chars().all(allowed);
        token.span.require(valid, "this is not a SONAME", LIBRARY_HELP)?;
        self.expect(";")?;
        Ok(soname)
    }

    pub fn file(mut self) -> Result<File<'a>> {
        let library = self.library()?;
        let mut items = Vec::new();
        while self.peek().kind != Kind::End {
            items.extend(self.statement()?);
            self.expect(";")?;
        }
        Ok(File { library, items })
    }

    fn statement(&mut self) -> Result<Option<Item<'a>>> {
        if self.eat("using") {
            self.alias()?;
            Ok(None)
        } else if self.eat("typedef") {
            self.typedef()
        } else if self.peek().text == "const" && self.ahead(2).text == "=" {
            self.advance();
            let name = self.name()?;
            self.advance();
            Ok(Some(Item::Constant(name, self.expression()?)))
        } else if self.peek().text == "struct" && matches!(self.ahead(2).text, "{" | ";") {
            self.advance();
            let name = self.name()?;
            self.define_type(name, Type::of(Base::Struct(name.text)))?;
            if self.peek().text == ";" {
                return Ok(None);
            }
            Ok(Some(Item::Struct(self.struct_body(name)?)))
        } else {
            Ok(Some(Item::Function(self.function()?)))
        }
    }

    fn typedef(&mut self) -> Result<Option<Item<'a>>> {
        let has_body = self.ahead(1).text == "{" || self.ahead(2).text == "{";
        if has_body && self.eat("struct") {
            let tag = self.optional_name();
            let mut definition = self.struct_body(Name { text: "", span: self.behind() })?;
            let name = self.name()?;
            definition.name = tag.unwrap_or(name);
            self.define_type(name, Type::of(Base::Struct(definition.name.text)))?;
            return Ok(Some(Item::Struct(definition)));
        }
        let tokens_before = self.attribute_tokens;
        let Declaration { name, ty, .. } = self.named_declaration()?;
        let help = "put them on the parameter or field that has this type";
        let bare = self.attribute_tokens == tokens_before;
        name.span.require(bare, "a typedef takes no attributes", help)?;
        self.define_type(name, ty)?;
        Ok(None)
    }

    fn struct_body(&mut self, name: Name<'a>) -> Result<Struct<'a>> {
        self.expect("{")?;
        let mut fields = Vec::new();
        while !self.eat("}") {
            self.peek().span.at_most(fields.len() + 1, MAX_FIELDS, "fields")?;
            fields.push(self.named_declaration()?);
            self.expect(";")?;
        }
        Ok(Struct { name, fields, attributes: self.attributes()? })
    }

    fn function(&mut self) -> Result<Declaration<'a>> {
        self.eat("extern");
        let base = self.base_type()?;
        let returns = self.stars(base)?;
        let name = self.name()?;
        if self.peek().text != "(" {
            let help = "declare a function as `int f(int a);` and a constant as `const N = 1;`";
            return self.unexpected("`(`", help);
        }
        let signature = Some(self.signature(returns, 0)?);
        let ty = Type::of(Base::Function);
        Ok(Declaration { name, ty, signature, attributes: self.attributes()? })
    }

    fn signature(&mut self, returns: Type<'a>, nesting: usize) -> Result<Signature<'a>> {
        self.expect("(")?;
        self.behind().at_most(nesting, MAX_NESTING, "nested function pointers")?;
        if self.peek().text == "void" && self.ahead(1).text == ")" {
            self.advance();
        }
        let params = self.list(")", (MAX_PARAMS, "parameters"), |parser| {
            let next = parser.peek();
            let message = "variable arguments are not available in this version";
            next.span.require(next.text != "...", message, "leave this function out")?;
            parser.declaration(nesting)
        })?;
        Ok(Signature { returns, params })
    }

    fn named_declaration(&mut self) -> Result<Declaration<'a>> {
        let declaration = self.declaration(0)?;
        let name = declaration.name;
        name.span.require(!name.text.is_empty(), "this needs a name", "add one after the type")?;
        Ok(declaration)
    }

    fn declaration(&mut self, nesting: usize) -> Result<Declaration<'a>> {
        let start = self.peek().span;
        let base = self.base_type()?;
        let mut ty = self.stars(base)?;
        let is_function_pointer = self.eat("(");
        if is_function_pointer {
            self.expect("*")?;
        }
        let unnamed = Name { text: "", span: start.to(self.behind()) };
        let name = self.optional_name().unwrap_or(unnamed);
        let mut signature = None;
        if is_function_pointer {
            self.expect(")")?;
            signature = Some(self.signature(ty, nesting + 1)?);
            ty = Type { pointers: 1, ..Type::of(Base::Function) };
        }
        Ok(Declaration { name, ty, signature, attributes: self.attributes()? })
    }
}
