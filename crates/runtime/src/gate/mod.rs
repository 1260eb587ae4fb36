//! The gate between a program and a sealed library. It knows libraries only by their contracts.
//!
//! A call lends copies of what the contract names, runs the function, copies the reply once,
//! checks the copy, and only then writes to the host's variables.

mod anchor;
mod buffer;
mod call;
mod callback;
mod cursor;
mod direct;
mod formula;
mod kept;
mod lasting;
mod library;
mod object;
mod objects;
mod outcome;
mod shape;
mod signature;

pub(crate) use lasting::Lasting;
pub use library::Library;
pub(crate) use objects::Objects;

use arrayvec::ArrayVec;
use bulkhead_abi::contract::MAX_PARAMS;
use call::Argument;
use signature::Signature;

/// A call's arguments, where the host's ABI put them.
#[repr(C)]
pub struct HostArguments {
    /// The six integer registers, then the low halves of the eight vector registers.
    pub registers: [u64; 14],
    pub stack: *const u64,
}

impl HostArguments {
    /// The unused bytes of a register may hold anything of the host's, so they are dropped.
    ///
    /// # Safety
    /// The host must have called a function of this signature.
    #[inline(always)]
    unsafe fn collect(
        &self,
        signature: &Signature,
        arguments: &mut ArrayVec<Argument, MAX_PARAMS>,
    ) {
        for param in &signature.params {
            let bits = match param.position.on_stack() {
                None => self.registers[param.position.index()],
                // SAFETY: the caller vouches for the argument.
                Some(index) => unsafe { self.stack.add(index).read() },
            };
            arguments.push(Argument::new(param.width.extend(bits)));
        }
    }
}
