//! Calls from the library to a function that the host lent.

use super::buffer::token;
use super::call::Call;
use super::formula::{Formula, Scope};
use crate::compartment::{NO_CALLBACKS, Visit};
use crate::cpu::{six, word};
use crate::fault::{Cause, Failure};
use bulkhead_abi::contract::{Callback, CallbackParam, Expr, Index, Param};

type HostFunction = extern "C-unwind" fn(u64, u64, u64, u64, u64, u64) -> u64;

#[inline(always)]
fn run(
    visit: &Visit,
    function: HostFunction,
    callback: &Callback,
    checked: &[u64; 6],
) -> Result<i128, Failure> {
    let result = visit.step_out(
        #[inline(always)]
        || {
            let [a, b, c, d, e, f] = six(|index| word(&checked[index]));
            function(a, b, c, d, e, f)
        },
    )?;
    Ok(callback.returns.map_or(0, |scalar| scalar.value(result)))
}

impl Call<'_> {
    /// `number` and `given` are the library's word. The host sees only what is checked against
    /// this call's own arguments.
    #[inline(always)]
    pub fn call_back(&mut self, number: u32, given: [u64; 6]) -> Result<u64, Failure> {
        let Some(Param::Callback(callback)) = self.signature.function.params.get(number as usize)
        else {
            return Err(NO_CALLBACKS);
        };
        // SAFETY: the contract says that the host passed a function, or null, that takes at most
        // six integers. The ABI lets it ignore the rest.
        let function: Option<HostFunction> =
            unsafe { std::mem::transmute(self.arguments[number as usize].host) };
        let function = function.ok_or(NO_CALLBACKS)?;

        let mut checked = [0; 6];
        let mut refill = None;
        for (index, param) in (0..6).zip(&callback.params) {
            checked[index] = match *param {
                CallbackParam::Scalar(scalar) => scalar.extend(given[index]),
                CallbackParam::Token(param) => {
                    let host = self.arguments[usize::from(param)].host;
                    let expected = if host == 0 { 0 } else { token(param.into()) };
                    (given[index] == expected)
                        .then_some(host)
                        .ok_or(&Cause::Lie("it gave a callback the wrong token"))?
                }
                CallbackParam::Within { object, slot, ref size } => {
                    self.copy_within(callback, &given, index, (object, slot), size)?
                }
                CallbackParam::Refills { object, cursor } => {
                    refill = Some((index, object, cursor));
                    0
                }
            };
        }
        match refill {
            None => run(self.visit, function, callback, &checked).map(|result| result as u64),
            Some(refill) => {
                self.ask_for_input(function, callback, refill, checked, given[refill.0])
            }
        }
    }

    /// Serves a callback whose parameter `index`, the library's `place`, receives more input.
    #[inline(never)]
    fn ask_for_input(
        &mut self,
        function: HostFunction,
        callback: &Callback,
        (index, object, cursor): (usize, Index, Index),
        mut checked: [u64; 6],
        place: u64,
    ) -> Result<u64, Failure> {
        let visit = self.visit;
        let piece = self.refill(object, cursor, || {
            let mut next = 0_u64;
            checked[index] = &raw mut next as u64;
            let count = run(visit, function, callback, &checked)?;
            Ok((next, count.max(0) as u64))
        })?;
        visit.window().write(place, piece.start)?;
        Ok(piece.len)
    }

    /// Mirrors part of a scratch loan in the host's own, and returns the host's pointer to it.
    #[inline(never)]
    fn copy_within(
        &self,
        callback: &Callback,
        given: &[u64; 6],
        index: usize,
        (object, slot): (Index, Index),
        size: &'static Expr,
    ) -> Result<u64, Failure> {
        let scope = |name: &Expr| match *name {
            Expr::CallbackParam(index) => match callback.params.get(usize::from(index))? {
                CallbackParam::Scalar(scalar) => Some(scalar.value(given[usize::from(index)])),
                _ => None,
            },
            _ => self.lookup(name),
        };
        let outside =
            &Cause::Lie("it gave a callback bytes outside the buffer that was lent for them");
        let loan =
            self.twin(object).and_then(|twin| twin.record.kept.get(slot.into())).ok_or(outside)?;
        let offset = given[index].checked_sub(loan.room.start).ok_or(outside)?;
        let len = scope
            .filled(Some(&Formula::new(size)), loan.room.len.checked_sub(offset).ok_or(outside)?)?;
        let host = loan.host.wrapping_add(offset);
        // SAFETY: the host lent its buffer for writing, and the range lies inside it.
        unsafe { self.visit.window().copy_out(given[index], host, len) }?;
        Ok(host)
    }
}
