//! A function as a whole: its result, its failure value, its conditions and its effects.

use super::call::Call;
use super::expressions::{bounded, choose};
use super::{Globals, attributes, check_distinct};
use crate::error::{Result, Span};
use crate::syntax::{Attribute, Declaration, Signature};
use bulkhead_abi::contract::{Effect, Expr, Function, MAX_CURSORS, MAX_OBJECTS, Param, Returns};

const ONCE: &[&str] = &["on_fault", "constant", "constant_string", "fold", "stream"];
const MANY: &[&str] = &["ensures", "sets", "releases", "until_last"];

pub fn function(globals: &Globals, function: &Declaration) -> Result<Function> {
    let Some(Signature { params: declared, returns }) = &function.signature else {
        return function.name.span.fail("expected a function", "add its parameters");
    };
    check_distinct(declared.iter().map(|param| param.name))?;
    attributes::check(&function.attributes, ONCE, MANY)?;
    let call = Call { globals, params: declared, returns: *returns, needed: Default::default() };
    let params = (0..).zip(declared).map(|(index, param)| call.lower(index, param));
    let mut params = params.collect::<Result<Vec<_>>>()?;
    check_loans(&params, function.name.span)?;

    let mut ensures: Vec<_> = declared.iter().flat_map(|it| call.implied_conditions(it)).collect();
    let mut effects = Vec::new();
    for attribute in &function.attributes {
        match attribute.name.text {
            "ensures" => ensures.push(call.ensures(attribute)?),
            "sets" => effects.push(call.sets(attribute)?),
            "releases" => effects.push(call.releases(attribute)?),
            _ => {}
        }
    }
    let returns = call.returns(function)?;
    let on_fault = function.attribute("on_fault").map(|it| call.on_fault(it)).transpose()?;
    let pieces = call.pieces(function, &params)?;
    for (param, is_read) in params.iter_mut().zip(&call.needed) {
        if let Param::Cell { needed, .. } = param {
            *needed = is_read.get();
        }
    }
    let name = function.name.text.into();
    Ok(Function { name, params, returns, on_fault, ensures, effects, pieces })
}

fn check_loans(params: &[Param], span: Span) -> Result<()> {
    let (mut objects, mut cursors, mut loans) = (0, 0, Vec::new());
    for param in params {
        match param {
            Param::Object(object) => {
                objects += 1;
                cursors += object.cursors.len();
            }
            Param::Kept { object, slot, .. } => {
                let is_new = !loans.contains(&(object, slot));
                span.require(is_new, "two parameters are kept as one loan", "give each its own")?;
                loans.push((object, slot));
            }
            _ => {}
        }
    }
    span.at_most(objects, MAX_OBJECTS, "objects in one call")?;
    span.at_most(cursors, MAX_CURSORS, "cursors in one call")
}

impl Call<'_> {
    fn returns(&self, function: &Declaration) -> Result<Returns> {
        let (ty, span) = (self.returns, function.name.span);
        match (function.attribute("constant_string"), function.attribute("constant")) {
            (Some(_), Some(second)) => {
                second.span().fail("the result is described twice", "remove one")
            }
            (Some(string), None) => {
                Ok(Returns::String { max: self.globals.string_limit(string, ty)? })
            }
            (None, Some(array)) => {
                let ([count], []) = array.take([], "constant(256)")?;
                let element = self.globals.element_size(ty, array.span())?;
                Ok(Returns::Bytes { size: self.globals.constant_size(count, element)? })
            }
            _ if ty.is_void() => Ok(Returns::Void),
            _ if ty.is_pointer() => span.fail(
                "the pointer that this returns needs an attribute",
                "add `[[constant_string]]` or `[[constant(count)]]` after the parameters",
            ),
            _ => ty.scalar().map(Returns::Scalar).ok_or_else(|| {
                span.problem("this type cannot be returned by value", "return a number or `void`")
            }),
        }
    }

    /// There is no default value, because zero so often means success.
    fn on_fault(&self, on_fault: &Attribute) -> Result<i128> {
        if self.returns.is_void() {
            return on_fault.take_nothing().map(|()| 0);
        }
        let ([value], []) = on_fault.take([], "on_fault(-1)")?;
        self.globals.constant_of(value, self.returns)
    }

    fn ensures(&self, ensures: &Attribute) -> Result<(Expr, String)> {
        let ([node], []) = ensures.take([], "ensures(result <= length)")?;
        let condition = self.after(node)?;
        let help = "write a condition on the result or the parameters";
        node.span.require(
            !matches!(condition, Expr::Const(_)),
            "this condition is constant",
            help,
        )?;
        Ok((condition, ensures.arguments[0].quote.clone()))
    }

    fn sets(&self, sets: &Attribute) -> Result<Effect> {
        let usage = "sets(stream->note, 1, when: result == 0)";
        let ([place, value], [when]) = sets.take(["when"], usage)?;
        let (object, note) = self.note(place)?;
        let value = choose(self.when(when)?, self.after(value)?, Expr::Note { object, note });
        Ok(Effect::Set { object, note, value: bounded(Some(value), sets.span())? })
    }

    fn releases(&self, releases: &Attribute) -> Result<Effect> {
        let usage = "releases(stream->loan, when: result == 0)";
        let ([place], [when]) = releases.take(["when"], usage)?;
        let (object, slot) = self.loan(place, None)?;
        Ok(Effect::Release { object, slot, when: self.when(when)? })
    }
}
