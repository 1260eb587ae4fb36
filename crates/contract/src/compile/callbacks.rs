//! Host functions that the library may call, and what it may pass to them.

use super::call::Call;
use super::expressions::Time;
use super::structs::LoanKind;
use super::{check_distinct, find};
use crate::error::{Result, Span};
use crate::limits::MAX_CALLBACK_PARAMS;
use crate::syntax::{Attribute, Declaration, Form, Node, Signature, Type};
use bulkhead_abi::contract::{Callback, CallbackParam, Expr, Flow, Role};

const KINDS: &[(&str, &[&str])] = &[("token", &[]), ("within", &[]), ("refills", &[])];

impl Call<'_> {
    pub fn callback(&self, span: Span, signature: &Signature) -> Result<Callback> {
        let Signature { params, returns } = signature;
        span.at_most(params.len(), MAX_CALLBACK_PARAMS, "parameters of a callback")?;
        check_distinct(params.iter().map(|param| param.name))?;
        let fits = returns.is_void() || returns.integer().is_some();
        let help = "other results are not available in this version";
        span.require(fits, "a callback must return an integer or `void`", help)?;
        let refills = params.iter().filter(|param| param.attribute("refills").is_some());
        span.at_most(refills.count(), 1, "`refills` in one callback")?;
        let params = params.iter().map(|param| self.callback_param(param, signature));
        Ok(Callback { params: params.collect::<Result<_>>()?, returns: returns.integer() })
    }

    fn callback_param(&self, param: &Declaration, callback: &Signature) -> Result<CallbackParam> {
        let Some(kind) = param.kind(KINDS)? else {
            let (message, help) = match param.ty.integer() {
                Some(scalar) => return Ok(CallbackParam::Scalar(scalar)),
                None if param.ty.is_pointer() => (
                    "this pointer needs an attribute",
                    "add `[[token(parameter)]]`, `[[within(object->loan, size: length)]]` or \
                     `[[refills(object->cursor)]]`",
                ),
                None => (
                    "a callback takes only integers and pointers",
                    "other types are not available in this version",
                ),
            };
            return param.name.span.fail(message, help);
        };
        let help = "numbers take no attributes";
        kind.span().require(param.ty.is_pointer(), "this parameter is not a pointer", help)?;
        match kind.name.text {
            "within" => self.within(kind, param.ty, callback),
            "refills" => self.refills(kind, param.ty, callback),
            _ => self.token(kind),
        }
    }

    fn token(&self, token: &Attribute) -> Result<CallbackParam> {
        let ([name], []) = token.take([], "token(user_data)")?;
        let (index, param) = self.param(name.name()?)?;
        let help = "name a parameter of the function that is marked `[[token]]`";
        name.span.require(param.attribute("token").is_some(), "this is not a token", help)?;
        Ok(CallbackParam::Token(index))
    }

    fn within(&self, within: &Attribute, ty: Type, callback: &Signature) -> Result<CallbackParam> {
        let usage = "within(stream->window, size: length)";
        let ([place], [count]) = within.take(["size"], usage)?;
        let Some(count) = count else { return within.missing("size", usage) };
        let (object, slot) = self.loan(place, Some(LoanKind::Scratch))?;
        self.check_in_use(place)?;
        let scope = |leaf: &Node| {
            let Form::Name(name) = leaf.form else { return Ok(None) };
            let Some((index, param)) = find(&callback.params, name) else {
                return self.leaf(leaf, Time::Before);
            };
            let is_integer = param.ty.integer().is_some();
            leaf.span.require(is_integer, "this is not an integer", "name an integer parameter")?;
            Ok(Some(Expr::CallbackParam(index)))
        };
        let size = self.check_size(self.globals.expression(count, &scope)?, count.span)?;
        Ok(CallbackParam::Within { object, slot, size: self.globals.bytes(size, ty, count.span)? })
    }

    fn refills(
        &self,
        refills: &Attribute,
        ty: Type,
        callback: &Signature,
    ) -> Result<CallbackParam> {
        let ([place], []) = refills.take([], "refills(stream->next_in)")?;
        let fits = ty.target().is_some_and(Type::points_to_bytes) && !callback.returns.is_void();
        let help = "declare the parameter as `u8 **`, and return the number of bytes";
        refills.span().require(fits, "this callback cannot refill a cursor", help)?;
        let (subject, name) = self.member(place)?;
        let (lent, _) = self.lent_cursors(&subject)?;
        let cursor = lent.into_iter().find(|index| {
            let field = &subject.layout.table.fields[usize::from(*index)];
            field.name == name.text && matches!(field.role, Role::Cursor { flow: Flow::In, .. })
        });
        let help = "name an `in` cursor that the object's `lends(...)` lists";
        let unlent = || place.span.problem("this is not an input cursor that the call lends", help);
        Ok(CallbackParam::Refills { object: subject.index, cursor: cursor.ok_or_else(unlent)? })
    }

    fn check_in_use(&self, place: &Node) -> Result<()> {
        let exists = self.member(place)?.0.life == "object";
        place.span.require(exists, "a new object has no loans yet", "name an `[[object]]`")
    }
}
