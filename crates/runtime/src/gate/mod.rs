//! The gate between a program and a sealed library. It knows libraries only by their contracts.
//!
//! A call lends copies of what the contract names, runs the function, copies the reply once,
//! checks the copy, and only then writes to the host's variables.

mod anchor;
mod buffer;
mod call;
mod callback;
mod cursor;
mod expression;
mod kept;
mod lasting;
mod library;
mod object;
mod objects;
mod outcome;

pub(crate) use lasting::LASTING;
pub use library::Library;
pub(crate) use objects::Objects;

use arrayvec::ArrayVec;
use bulkhead_abi::contract::{Function, MAX_PARAMS, Param};

/// A call's arguments, where the host's ABI put them.
#[repr(C)]
pub struct HostArguments {
    pub integers: [u64; 6],
    pub floats: [u64; 8],
    pub stack: *const u64,
}

/// One word for each parameter.
type Words = ArrayVec<u64, MAX_PARAMS>;

fn is_float(param: &Param) -> bool {
    matches!(param, Param::Scalar(scalar) if scalar.is_float())
}

impl HostArguments {
    /// The unused bytes of a register may hold anything of the host's, so they are dropped.
    ///
    /// # Safety
    /// The host must have called a function of this type.
    #[inline]
    unsafe fn read(&self, function: &Function, words: &mut Words) {
        let (mut integers, mut floats, mut stack) =
            (self.integers.iter(), self.floats.iter(), self.stack);
        for param in &function.params {
            let register = if is_float(param) { floats.next() } else { integers.next() };
            let bits = register.copied().unwrap_or_else(|| {
                let at = stack;
                stack = stack.wrapping_add(1);
                // SAFETY: the host passed this argument on its stack.
                unsafe { at.read() }
            });
            words.push(if let Param::Scalar(scalar) = param {
                scalar.value(bits) as u64
            } else {
                bits
            });
        }
    }
}
