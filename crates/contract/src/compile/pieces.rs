//! The ways in which a gate may split one call into several.

use super::call::Call;
use super::check_distinct;
use super::expressions::Time;
use crate::error::Result;
use crate::syntax::{Attribute, Declaration};
use bulkhead_abi::contract::{Buffer, Expr, Flow, Life, Object, Param, Pieces, Role};

impl Call<'_> {
    pub fn pieces(&self, function: &Declaration, params: &[Param]) -> Result<Option<Pieces>> {
        let stream = function.attribute("stream");
        if let (Some(stray), None) = (function.attribute("until_last"), stream) {
            return stray.span().fail("`until_last` cannot stand alone", "add `stream(...)`");
        }
        let (attribute, pieces) = match (function.attribute("fold"), stream) {
            (None, None) => return Ok(None),
            (Some(fold), None) => (fold, self.fold(fold, params)?),
            (None, Some(stream)) => (stream, self.stream(stream, function, params)?),
            (Some(fold), Some(_)) => {
                return fold.span().fail("a call is split in one way", "remove `fold` or `stream`");
            }
        };
        // Any other pointer would be lent again for each piece.
        let pointers = params.iter().filter(|param| !matches!(param, Param::Scalar(_))).count();
        let help = "beside its buffer or object, it may take only numbers";
        attribute.span().require(pointers == 1, "this call cannot be split", help)?;
        Ok(Some(pieces))
    }

    fn fold(&self, fold: &Attribute, params: &[Param]) -> Result<Pieces> {
        let usage = "fold(buffer, state: sum)";
        let ([name], [sum]) = fold.take(["state"], usage)?;
        let Some(sum) = sum else { return fold.missing("state", usage) };
        let (buffer, _) = self.param(name.name()?)?;
        let Param::Buffer(Buffer { flow: Flow::In, size: Expr::Param(length), .. }) =
            params[usize::from(buffer)]
        else {
            let help =
                "name a buffer of bytes marked `[[in(length)]]`, where `length` is a parameter";
            return name.span.fail("this buffer cannot be folded", help);
        };
        let (state, scalar) = self.integer_param(sum)?;
        let fits = state != length && self.returns.integer() == Some(scalar);
        let help = "name the parameter that takes an earlier result, and has the result's type";
        sum.span.require(fits, "this cannot be the running state", help)?;
        Ok(Pieces::Fold { buffer, length, state })
    }

    fn stream(
        &self,
        stream: &Attribute,
        function: &Declaration,
        params: &[Param],
    ) -> Result<Pieces> {
        let usage = "stream(first: 4096, again: result == 0)";
        let ([], [first, again]) = stream.take(["first", "again"], usage)?;
        let Some(first) = first else { return stream.missing("first", usage) };
        let Some(again) = again else { return stream.missing("again", usage) };
        let help = "give it an `[[object, lends(...)]]` with exactly one `in` cursor";
        let has_input = params.iter().any(|param| self.input_cursors(param) == 1);
        stream.span().require(has_input, "this call has no input to split", help)?;
        let first_size = self.size(first, Time::Before)?;
        let empty = matches!(first_size, Expr::Const(..=0));
        first.span.require(!empty, "the first piece is empty", "give a number of bytes")?;

        let (mut until_last, mut names) = (Vec::new(), Vec::new());
        for attribute in function.attributes.iter().filter(|it| it.name.text == "until_last") {
            let ([param, value], []) = attribute.take([], "until_last(flush, 0)")?;
            until_last.push((self.integer_param(param)?.0, self.before(value)?));
            names.push(param.name()?);
        }
        check_distinct(names)?;
        Ok(Pieces::Stream { first: first_size, again: self.after(again)?, until_last })
    }

    fn input_cursors(&self, param: &Param) -> usize {
        let Param::Object(Object { layout, life: Life::Use, cursors, .. }) = param else {
            return 0;
        };
        let fields = &self.globals.layouts[usize::from(*layout)].table.fields;
        let roles = cursors.iter().map(|cursor| &fields[usize::from(*cursor)].role);
        roles.filter(|role| matches!(role, Role::Cursor { flow: Flow::In, .. })).count()
    }
}
