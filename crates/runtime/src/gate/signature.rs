//! A contract's function, sorted at load into short lists, one for each step of a call.

use super::formula::{Formula, Scope};
use super::shape::Shape;
use crate::cpu::{Position, Positions};
use crate::fault::{Cause, Failure};
use bulkhead_abi::contract::{
    Effect, Flow, Function, Index, Life, Object, Param, Pieces, Returns, Role, Scalar, Width,
};

pub struct Signature {
    pub function: &'static Function,
    pub params: Box<[Passing]>,
    /// Whether nothing is passed or returned but in general registers.
    pub fits_registers: bool,
    pub stack_words: u8,
    pub result: Width,
    pub returns_float: bool,
    pub returns_constant: bool,
    pub has_callbacks: bool,
    pub has_kept: bool,
    /// The buffer, length and state of a running sum.
    pub fold: Option<[usize; 3]>,
    pub cells: Box<[CellParam]>,
    pub buffers: Box<[BufferParam]>,
    /// Strings, tokens, callbacks and kept loans.
    pub others: Box<[usize]>,
    /// Those that exist come first, so that a stale one fails the call before any is made.
    pub objects: Box<[ObjectParam]>,
    pub ensures: Box<[(Formula, Failure)]>,
    pub effects: Box<[(Formula, Change)]>,
}

/// How a parameter is passed.
pub struct Passing {
    pub position: Position,
    pub width: Width,
    is_pointer: bool,
}

impl Passing {
    /// What an expression makes of it.
    #[inline(always)]
    pub fn value(&self, bits: u64) -> i128 {
        if self.is_pointer { (bits != 0).into() } else { self.width.value(bits) }
    }
}

pub struct CellParam {
    pub index: usize,
    pub scalar: Scalar,
    pub flow: Flow,
    pub needed: bool,
}

pub struct BufferParam {
    pub index: usize,
    pub flow: Flow,
    pub size: Formula,
    pub filled: Option<Formula>,
}

pub struct ObjectParam {
    pub index: Index,
    pub shape: &'static Shape,
    pub life: &'static Life,
    pub is_new: bool,
    /// Whether the object exists after the call is `when == is_new`.
    pub when: Formula,
    pub cursors: Box<[CursorField]>,
    pub cursors_when: Formula,
}

#[derive(Clone, Copy)]
pub struct CursorField {
    pub pointer: Index,
    pub count: Index,
    pub flow: Flow,
}

/// What an effect changes: an object's note or kept loan.
#[derive(Clone, Copy)]
pub enum Change {
    Note(Index, Index),
    Release(Index, Index),
}

impl Signature {
    pub fn new(function: &'static Function, shapes: &'static [Shape]) -> Self {
        let (mut cells, mut buffers, mut others, mut objects) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut positions = Positions::default();
        let mut params = Vec::new();
        for (index, param) in function.params.iter().enumerate() {
            let scalar = if let Param::Scalar(scalar) = param { *scalar } else { Scalar::U64 };
            params.push(Passing {
                position: positions.next(scalar.is_float()),
                width: scalar.width(),
                is_pointer: !matches!(param, Param::Scalar(_)),
            });
            match param {
                Param::Scalar(_) => {}
                &Param::Cell { scalar, flow, needed } => {
                    cells.push(CellParam { index, scalar, flow, needed })
                }
                Param::Buffer(buffer) => buffers.push(BufferParam {
                    index,
                    flow: buffer.flow,
                    size: Formula::new(&buffer.size),
                    filled: buffer.filled.as_ref().map(Formula::new),
                }),
                Param::Object(object) => {
                    objects.push(ObjectParam::new(index as Index, object, shapes))
                }
                _ => others.push(index),
            }
        }
        objects.sort_by_key(|object| object.is_new);
        let effect = |effect: &'static Effect| match *effect {
            Effect::Set { object, note, ref value } => {
                (Formula::new(value), Change::Note(object, note))
            }
            Effect::Release { object, slot, ref when } => {
                (Formula::new(when), Change::Release(object, slot))
            }
        };
        let any = |is_wanted: fn(&Param) -> bool| function.params.iter().any(is_wanted);
        let returns_constant =
            matches!(function.returns, Returns::String { .. } | Returns::Bytes { .. });
        let returns_float =
            matches!(function.returns, Returns::Scalar(scalar) if scalar.is_float());
        let fits_registers = positions.are_all_general_registers() && !returns_float;
        Self {
            function,
            fits_registers,
            returns_float,
            params: params.into(),
            stack_words: positions.stack_words(),
            result: match function.returns {
                Returns::Void => Width::default(),
                Returns::Scalar(scalar) => scalar.width(),
                Returns::String { .. } | Returns::Bytes { .. } => Scalar::U64.width(),
            },
            returns_constant,
            has_callbacks: any(|param| matches!(param, Param::Callback(_))),
            has_kept: any(|param| matches!(param, Param::Kept { .. })),
            fold: match function.pieces {
                Some(Pieces::Fold { buffer, length, state }) => {
                    Some([buffer, length, state].map(usize::from))
                }
                _ => None,
            },
            cells: cells.into(),
            buffers: buffers.into(),
            others: others.into(),
            objects: objects.into(),
            ensures: function
                .ensures
                .iter()
                .map(|(condition, text)| {
                    (Formula::new(condition), &*Box::leak(Box::new(Cause::Lie(text))))
                })
                .collect(),
            effects: function.effects.iter().map(effect).collect(),
        }
    }

    /// Checks what the contract ensures of a reply.
    #[inline(always)]
    pub fn check(&self, scope: &impl Scope) -> Result<(), Failure> {
        for (condition, failure) in &self.ensures {
            if !scope.holds(condition) {
                return Err(failure);
            }
        }
        Ok(())
    }
}

impl ObjectParam {
    fn new(index: Index, object: &'static Object, shapes: &'static [Shape]) -> Self {
        let shape = &shapes[usize::from(object.layout)];
        let cursor = |&pointer: &Index| match shape.layout.fields[usize::from(pointer)].role {
            Role::Cursor { flow, count } => Some(CursorField { pointer, count, flow }),
            _ => None,
        };
        Self {
            index,
            shape,
            life: &object.life,
            is_new: matches!(object.life, Life::Create { .. }),
            when: match &object.life {
                Life::Create { when, .. } | Life::Destroy { when } => Formula::new(when),
                Life::Use | Life::UseOrNull => Formula::Constant(0),
            },
            cursors: object.cursors.iter().filter_map(cursor).collect(),
            cursors_when: Formula::new(&object.cursors_when),
        }
    }
}
