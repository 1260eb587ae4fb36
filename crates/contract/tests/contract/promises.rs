//! What the tables promise the gates, checked without the compiler's help.

use bulkhead_abi::contract::*;

#[derive(Clone, Copy)]
enum Place<'a> {
    Before(&'a Function),
    After(&'a Function),
    Callback(&'a Function, &'a Callback),
    Record(&'a Struct),
}

struct Checker<'a>(&'a Contract);

pub fn check(contract: &Contract) {
    let checker = Checker(contract);
    contract.structs.iter().for_each(|layout| checker.layout(layout));
    contract.functions.iter().for_each(|function| checker.function(function));
}

fn at<T>(list: &[T], index: impl Into<usize>) -> &T {
    &list[index.into()]
}

fn states(layout: &Struct) -> usize {
    layout.fields.iter().filter(|field| field.role == Role::State).count()
}

fn is_integer(param: &Param) -> bool {
    matches!(param, Param::Scalar(scalar) if !scalar.is_float())
}

impl Checker<'_> {
    fn object<'f>(&self, function: &'f Function, index: Index) -> (&'f Object, &Struct) {
        let Param::Object(object) = at(&function.params, index) else { panic!("{function:?}") };
        (object, at(&self.0.structs, object.layout))
    }

    fn loan(&self, function: &Function, object: Index, slot: Index) {
        self.object(function, object);
        assert!(usize::from(slot) < MAX_KEPT);
    }

    fn layout(&self, layout: &Struct) {
        assert!(layout.fields.len() <= MAX_FIELDS && layout.size <= MAX_STRUCT_SIZE);
        let role = |index: Index| &at(&layout.fields, index).role;
        let (states, place) = (states(layout), Place::Record(layout));
        for field in &layout.fields {
            assert!(field.offset + field.scalar.size() <= layout.size);
            match &field.role {
                Role::Value { totals: Some(cursor), .. } => {
                    assert!(matches!(role(*cursor), Role::Cursor { .. }));
                }
                Role::Host | Role::Value { .. } => {}
                Role::Cursor { count, .. } => assert!(states == 1 && *role(*count) == Role::Count),
                Role::Count | Role::Message { .. } | Role::State => assert_eq!(states, 1),
                Role::StringIn { .. } => assert_eq!(states, 0),
                Role::StringOut { size } => self.expr(size, place),
                Role::Buffer(buffer) => self.buffer(buffer, place, place),
            }
        }
        if let Some(Allocator { allocate, free, context }) = layout.allocator {
            assert!([allocate, free, context].into_iter().all(|it| *role(it) == Role::Host));
        }
    }

    fn buffer(&self, buffer: &Buffer, before: Place, after: Place) {
        self.expr(&buffer.size, before);
        buffer.filled.iter().for_each(|filled| self.expr(filled, after));
    }

    fn function(&self, function: &Function) {
        let (before, after) = (Place::Before(function), Place::After(function));
        let params = &function.params;
        let lent = params.iter().filter_map(|param| match param {
            Param::Object(object) => Some(object.cursors.len()),
            _ => None,
        });
        assert!(params.len() <= MAX_PARAMS && lent.clone().count() <= MAX_OBJECTS);
        assert!(lent.sum::<usize>() <= MAX_CURSORS);
        params.iter().for_each(|param| self.param(function, param));
        match (function.on_fault, &function.returns) {
            (Some(value), Returns::Scalar(it)) => assert_eq!(it.value(value as u64), value),
            (value, _) => assert_eq!(value.unwrap_or(0), 0),
        }
        function.ensures.iter().for_each(|(condition, _)| self.expr(condition, after));
        for effect in &function.effects {
            match *effect {
                Effect::Set { object, note, ref value } => {
                    self.expr(&Expr::Note { object, note }, after);
                    self.expr(value, after);
                }
                Effect::Release { object, slot, ref when } => {
                    self.loan(function, object, slot);
                    self.expr(when, after);
                }
            }
        }
        match &function.pieces {
            Some(Pieces::Fold { buffer, length, state }) => {
                let exact = Buffer { flow: Flow::In, size: Expr::Param(*length), filled: None };
                assert_eq!(*at(params, *buffer), Param::Buffer(exact));
                assert!(is_integer(at(params, *length)) && is_integer(at(params, *state)));
            }
            Some(Pieces::Stream { first, again, until_last }) => {
                self.expr(first, before);
                self.expr(again, after);
                for (param, value) in until_last {
                    assert!(is_integer(at(params, *param)));
                    self.expr(value, before);
                }
            }
            None => {}
        }
    }

    fn param(&self, function: &Function, param: &Param) {
        let (before, after) = (Place::Before(function), Place::After(function));
        match param {
            Param::Buffer(buffer) => self.buffer(buffer, before, after),
            Param::Object(object) => self.life(function, object),
            Param::Kept { object, slot, loan, when } => {
                self.loan(function, *object, *slot);
                self.expr(when, after);
                match loan {
                    Kept::Scratch { size } => self.expr(size, before),
                    Kept::Record { layout, until } => {
                        let record = at(&self.0.structs, *layout);
                        assert_eq!(states(record), 0);
                        until.iter().for_each(|until| self.expr(until, Place::Record(record)));
                    }
                }
            }
            Param::Callback(callback) => self.callback(function, callback),
            _ => {}
        }
    }

    fn life(&self, function: &Function, object: &Object) {
        let layout = at(&self.0.structs, object.layout);
        assert_eq!(states(layout), 1);
        for cursor in &object.cursors {
            assert!(matches!(at(&layout.fields, *cursor).role, Role::Cursor { .. }));
        }
        self.expr(&object.cursors_when, Place::Before(function));
        if let Life::Create { when, .. } | Life::Destroy { when } = &object.life {
            self.expr(when, Place::After(function));
        }
        if let Life::Create { destructor, copy_of, .. } = object.life {
            let destructor = at(&self.0.functions, destructor);
            let (ended, _) = self.object(destructor, 0);
            assert!(matches!(ended.life, Life::Destroy { .. }) && ended.layout == object.layout);
            assert_eq!(destructor.params.len(), 1);
            assert!(copy_of.is_none_or(|it| self.object(function, it).0.layout == object.layout));
        }
    }

    fn callback(&self, function: &Function, callback: &Callback) {
        assert!(callback.params.len() <= 6 && !callback.returns.is_some_and(Scalar::is_float));
        for param in &callback.params {
            match *param {
                CallbackParam::Scalar(scalar) => assert!(!scalar.is_float()),
                CallbackParam::Token(index) => {
                    assert_eq!(*at(&function.params, index), Param::Token)
                }
                CallbackParam::Within { object, slot, ref size } => {
                    self.loan(function, object, slot);
                    self.expr(size, Place::Callback(function, callback));
                }
                CallbackParam::Refills { object, cursor } => {
                    let (object, layout) = self.object(function, object);
                    let role = &at(&layout.fields, cursor).role;
                    assert!(matches!(role, Role::Cursor { flow: Flow::In, .. }));
                    assert!(object.cursors.contains(&cursor) && callback.returns.is_some());
                }
            }
        }
    }

    fn expr(&self, expr: &Expr, place: Place) {
        use Place::{After, Before};
        let valid = match (expr, place) {
            (_, Place::Record(layout)) if states(layout) > 0 => false,
            (Expr::Const(_), _) => true,
            (Expr::Binary(_, of), _) => return of.iter().for_each(|it| self.expr(it, place)),
            (Expr::Choose(of), _) => return of.iter().for_each(|it| self.expr(it, place)),
            (Expr::Param(index), Before(f) | After(f) | Place::Callback(f, _)) => {
                !matches!(at(&f.params, *index), Param::Scalar(it) if it.is_float())
            }
            (Expr::Cell(index), Before(f)) | (Expr::OldCell(index), After(f)) => {
                matches!(at(&f.params, *index), Param::Cell { flow, .. } if flow.enters())
            }
            (Expr::Cell(index), After(f)) => matches!(
                at(&f.params, *index),
                Param::Cell { flow: Flow::InOut, .. } | Param::Cell { needed: true, .. }
            ),
            (Expr::Result, After(f)) => f.returns != Returns::Void,
            (Expr::Field { object, field }, Before(f) | After(f)) => {
                let role = &at(&self.object(f, *object).1.fields, *field).role;
                matches!(role, Role::Value { .. } | Role::Count)
            }
            (Expr::Note { object, note }, Before(f) | After(f)) => {
                self.object(f, *object).0.life != Life::UseOrNull && usize::from(*note) < MAX_NOTES
            }
            (Expr::Sibling(index), Place::Record(layout)) => {
                matches!(at(&layout.fields, *index).role, Role::Value { .. })
            }
            (Expr::CallbackParam(index), Place::Callback(_, callback)) => {
                matches!(at(&callback.params, *index), CallbackParam::Scalar(_))
            }
            _ => false,
        };
        assert!(valid, "{expr:?} is out of place");
    }
}
