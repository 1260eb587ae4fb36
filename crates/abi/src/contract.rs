//! A compiled contract. `docs/contracts.md` describes the text that it comes from.
//!
//! The compiler guarantees that every index is in range and of the kind its comment names. Unless
//! a comment says otherwise, a null pointer from the host reaches the library as null.

use serde::{Deserialize, Serialize};

pub const MAX_PARAMS: usize = 16;
pub const MAX_FIELDS: usize = 32;
pub const MAX_STRUCT_SIZE: u32 = 512;
/// Object parameters of one function.
pub const MAX_OBJECTS: usize = 2;
/// Cursors that one call lends.
pub const MAX_CURSORS: usize = 2;
/// Notes of one struct.
pub const MAX_NOTES: usize = 4;
/// Kept loans of one struct.
pub const MAX_KEPT: usize = 2;

/// Indexes into a function's parameters, a struct's fields, its notes and its kept loans.
pub type Index = u8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contract {
    /// The SONAME that it serves.
    pub library: String,
    pub structs: Vec<Struct>,
    pub functions: Vec<Function>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scalar {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    /// Floats cross as they are. No expression reads one.
    F32,
    F64,
}

impl Scalar {
    #[inline]
    pub fn size(self) -> u32 {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    #[inline(always)]
    pub fn width(self) -> Width {
        const fn of(bits: u32, is_signed: bool) -> Width {
            Width { mask: u64::MAX >> (64 - bits), sign: (is_signed as u64) << (bits - 1) }
        }
        // In the order of the variants. A table costs a gate less than a branch does.
        static WIDTHS: [Width; 10] = [
            of(8, true),
            of(8, false),
            of(16, true),
            of(16, false),
            of(32, true),
            of(32, false),
            of(64, true),
            of(64, false),
            of(32, false),
            of(64, false),
        ];
        WIDTHS[self as usize]
    }

    /// The low bytes of a register, extended to a whole one.
    #[inline(always)]
    pub fn extend(self, bits: u64) -> u64 {
        self.width().extend(bits)
    }

    /// The number in the low bytes of a register. The other bytes are ignored.
    #[inline(always)]
    pub fn value(self, bits: u64) -> i128 {
        self.width().value(bits)
    }
}

/// The bits of a register that a scalar uses. The default uses none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Width {
    mask: u64,
    /// The sign bit, if it has one.
    sign: u64,
}

impl Width {
    #[inline(always)]
    pub fn extend(self, bits: u64) -> u64 {
        (bits & self.mask ^ self.sign).wrapping_sub(self.sign)
    }

    #[inline(always)]
    pub fn value(self, bits: u64) -> i128 {
        i128::from(bits & self.mask ^ self.sign) - i128::from(self.sign)
    }
}

/// Which way bytes are copied, as the library sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flow {
    In,
    Out,
    InOut,
}

impl Flow {
    #[inline]
    pub fn enters(self) -> bool {
        self != Self::Out
    }

    #[inline]
    pub fn leaves(self) -> bool {
        self != Self::In
    }
}

/// Arithmetic on whole numbers, with no wrapping. Zero is false.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[repr(u8)]
pub enum Expr {
    Const(i128),
    /// An integer parameter as the host passed it. A pointer is 1, or 0 if null.
    Param(Index),
    /// What a [`Param::Cell`] holds: the host's value before the call, the library's after it.
    Cell(Index),
    /// What a [`Param::Cell`] held before the call.
    OldCell(Index),
    /// The integer that the library returned. A pointer is 1, or 0 if null.
    Result,
    /// A [`Role::Value`] or [`Role::Count`] of an object parameter, as the host would see it.
    Field {
        object: Index,
        field: Index,
    },
    /// A number that the gate keeps with an object, out of the library's reach. It starts at 0.
    Note {
        object: Index,
        note: Index,
    },
    /// In a record's own expressions: one of its [`Role::Value`] fields.
    Sibling(Index),
    /// In a callback's own expressions: one of its integer parameters.
    CallbackParam(Index),
    Binary(Operator, Box<[Expr; 2]>),
    /// `a ? b : c`. The compiler also writes `!`, `&&` and `||` with it.
    Choose(Box<[Expr; 3]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    ShiftLeft,
    ShiftRight,
    BitAnd,
    BitOr,
    Min,
    Max,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

impl Operator {
    /// `None` on overflow or division by zero.
    #[inline]
    pub fn apply(self, a: i128, b: i128) -> Option<i128> {
        let shift = || u32::try_from(b).ok().filter(|bits| *bits <= 64);
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => a.checked_div(b),
            Self::ShiftLeft => a.checked_mul(1 << shift()?),
            Self::ShiftRight => Some(a >> shift()?),
            Self::BitAnd => Some(a & b),
            Self::BitOr => Some(a | b),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
            Self::Equal => Some((a == b).into()),
            Self::NotEqual => Some((a != b).into()),
            Self::Less => Some((a < b).into()),
            Self::LessOrEqual => Some((a <= b).into()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub params: Vec<Param>,
    pub returns: Returns,
    /// What a failed call returns; any value for `void`. With none, the program stops.
    pub on_fault: Option<i128>,
    /// What a valid reply satisfies, each with its source text for the log.
    pub ensures: Vec<(Expr, String)>,
    /// Done in order after a valid reply.
    pub effects: Vec<Effect>,
    pub pieces: Option<Pieces>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Returns {
    Void,
    Scalar(Scalar),
    /// A constant string of at most this many bytes. The host gets a copy that lasts.
    String {
        max: u32,
    },
    /// Constant bytes. The host gets a copy that lasts.
    Bytes {
        size: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[repr(u8)]
pub enum Param {
    Scalar(Scalar),
    /// A pointer to one scalar.
    Cell {
        scalar: Scalar,
        flow: Flow,
        /// The library gets a cell even if the host passed null, because an expression reads it.
        needed: bool,
    },
    Buffer(Buffer),
    /// A string that the library reads during the call, of at most this many bytes.
    String {
        max: u32,
    },
    /// A host pointer that the library may only pass back to a callback.
    Token,
    Object(Object),
    /// Memory that stays lent to an object after the call, in place of that loan's last.
    Kept {
        /// A [`Param::Object`].
        object: Index,
        slot: Index,
        loan: Kept,
        /// The loan is kept if this holds after the call.
        when: Expr,
    },
    /// A host function that the library may call until this call returns.
    Callback(Callback),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    pub flow: Flow,
    /// In bytes, from what the host passed.
    pub size: Expr,
    /// How many bytes are copied back, from the reply. More than `size` is a fault. `None`: all.
    pub filled: Option<Expr>,
}

/// A struct of the host's that has a twin inside the window for as long as it lives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    /// Indexes [`Contract::structs`].
    pub layout: u16,
    pub life: Life,
    /// The [`Role::Cursor`] fields that this call lends. The host's others may be garbage.
    pub cursors: Vec<Index>,
    /// They are lent only if this holds before the call.
    pub cursors_when: Expr,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Life {
    /// An object that is unknown, or older than a fault, fails the call.
    Use,
    /// An object that is unknown, or older than a fault, reaches the library as null.
    UseOrNull,
    Create {
        /// The object exists if this holds after the call.
        when: Expr,
        /// Indexes [`Contract::functions`]: one that takes only the object, and destroys it.
        destructor: u16,
        /// An earlier object parameter of the same struct, which the new one starts as a copy of.
        copy_of: Option<Index>,
        /// What the call returns if the host's allocator returns null. `None`: as for a fault.
        no_memory: Option<i128>,
    },
    Destroy {
        /// The object is gone if this holds after the call.
        when: Expr,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kept {
    /// Working memory of this many bytes. Only [`CallbackParam::Within`] copies any of it.
    Scratch { size: Expr },
    /// A struct. What enters is copied now. What leaves is copied after this call and after each
    /// later one that lends the object's cursors, until `until` holds.
    Record { layout: u16, until: Option<Expr> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    Set {
        object: Index,
        note: Index,
        value: Expr,
    },
    /// Ends a kept loan.
    Release {
        object: Index,
        slot: Index,
        when: Expr,
    },
}

/// How one call from the host may become several smaller ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pieces {
    /// A running sum. Each piece's result is the next piece's `state`.
    Fold {
        /// A [`Flow::In`] buffer of bytes whose size is exactly the parameter `length`.
        buffer: Index,
        length: Index,
        state: Index,
    },
    /// A stream with cursors. The gate calls again while the library used up a piece that was cut
    /// short. A later piece that moves no cursor and satisfies `again` leaves the result as it was.
    Stream {
        /// Bytes of input in the first piece. Each later piece may be twice the last.
        first: Expr,
        /// Whether the reply allows another piece.
        again: Expr,
        /// Integer parameters that take another value while input is held back.
        until_last: Vec<(Index, Expr)>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Callback {
    /// At most six, none of them a float.
    pub params: Vec<CallbackParam>,
    /// An integer, or `None` for `void`.
    pub returns: Option<Scalar>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CallbackParam {
    Scalar(Scalar),
    /// It must be this [`Param::Token`] of the call.
    Token(Index),
    /// Bytes inside a [`Kept::Scratch`] loan. They are copied to the same place in the host's.
    Within {
        object: Index,
        slot: Index,
        size: Expr,
    },
    /// A pointer through which the host hands a lent input cursor its next bytes. The callback
    /// returns their number.
    Refills {
        object: Index,
        cursor: Index,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Struct {
    pub name: String,
    pub size: u32,
    pub fields: Vec<Field>,
    pub allocator: Option<Allocator>,
}

/// [`Role::Host`] fields that hold `allocate(context, count, size)` and `free(context, block)`.
///
/// The library never calls them. The gate takes one small block for each object, and takes the
/// block's reuse as word that the host has dropped the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocator {
    pub allocate: Index,
    pub free: Index,
    pub context: Index,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub offset: u32,
    /// [`Scalar::U64`] for a pointer.
    pub scalar: Scalar,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// Never crosses. The library's copy starts as zero.
    Host,
    /// A scalar. Nothing enters in the call that creates an object.
    Value {
        flow: Flow,
        /// A cursor whose bytes it totals. It may return to zero, or grow by as much as that
        /// cursor moved; for an input cursor, also by the size of the call's input buffers.
        totals: Option<Index>,
    },
    /// Objects only: a pointer to bytes that moves forward as its [`Role::Count`] goes down.
    Cursor {
        flow: Flow,
        count: Index,
    },
    Count,
    /// Objects only: a constant string from the library. The host gets a copy that lasts.
    Message {
        max: u32,
    },
    /// Objects only, exactly one: the library's private pointer. The host sees a serial number.
    State,
    /// Records only. The library may set an outgoing one to null, and so the host's.
    Buffer(Buffer),
    /// Records only: a string that the library reads.
    StringIn {
        max: u32,
    },
    /// Records only: room for a string, copied back up to its terminator or `size`. The library
    /// may set it to null, and so the host's.
    StringOut {
        size: Expr,
    },
}

#[cfg(test)]
mod tests {
    use super::Scalar::*;

    #[test]
    fn scalars_extend_as_casts_do() {
        for bits in [0, 1, u64::MAX, 0x8000_0000_8000_8080, 0x7fff_ffff_7fff_7f7f_u64] {
            let cases: [(_, i128); 10] = [
                (I8, (bits as i8).into()),
                (U8, (bits as u8).into()),
                (I16, (bits as i16).into()),
                (U16, (bits as u16).into()),
                (I32, (bits as i32).into()),
                (U32, (bits as u32).into()),
                (I64, (bits as i64).into()),
                (U64, bits.into()),
                (F32, (bits as u32).into()),
                (F64, bits.into()),
            ];
            for (scalar, value) in cases {
                assert_eq!((scalar.value(bits), scalar.extend(bits)), (value, value as u64));
            }
        }
    }
}
