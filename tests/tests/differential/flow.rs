//! Branches, calls and jump tables. Across each, as much stays live as `docs/translator.md` allows.

use crate::generator::{ALL_FLAGS, Generator, emit, low};
use iced_x86::Register::{self, R8, R9, R10, R11, RAX, RCX, RDI, RSI};
use iced_x86::RflagsBits;

const CONDITIONS: [&str; 12] = ["o", "no", "b", "ae", "e", "ne", "be", "a", "s", "p", "l", "g"];

impl Generator<'_> {
    pub fn control_flow(&mut self) {
        match self.random.u8(..12) {
            0 | 1 => self.conditional(),
            2 => self.repetition(),
            3..6 => self.direct_calls(),
            6 | 7 => self.indirect_call(),
            8..11 => self.switch(),
            _ => self.odd_jump(),
        }
    }

    fn jump_if(&mut self, label: &str) {
        self.need(ALL_FLAGS & !RflagsBits::AF);
        emit!(self, "j{} {label}", self.pick(&CONDITIONS));
    }

    /// Runs `body` on only some paths.
    fn maybe(&mut self, body: impl FnOnce(&mut Self)) {
        let before = self.undefined;
        body(self);
        self.undefined |= before;
    }

    fn conditional(&mut self) {
        let end = self.label();
        if self.random.u8(..5) == 0 {
            emit!(self, "jrcxz 1f; jmp {end}; 1:");
        } else {
            self.jump_if(&end);
        }
        self.maybe(Self::block);
        emit!(self, "{end}:");
    }

    fn repetition(&mut self) {
        let (head, counter) = (self.label(), self.cell("0"));
        self.need(ALL_FLAGS);
        emit!(self, "mov {counter}, 3; .p2align {}; {head}:", self.pick(&[0, 4]));
        self.block();
        self.need(ALL_FLAGS);
        match self.pick(&["", "", "loop", "loope", "loopne"]) {
            "" => emit!(self, "dec {counter}; jnz {head}"),
            kind => {
                emit!(self, "mov rcx, {counter}; {kind} 1f; jmp 2f");
                emit!(self, "1: mov {counter}, rcx; jmp {head}; 2:");
            }
        }
    }

    /// Writes a function elsewhere. `body` starts with the return address pushed.
    fn function(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        let caller = std::mem::take(&mut self.text);
        emit!(self, ".p2align {}; {name}: .cfi_startproc", self.pick(&[0, 4]));
        let floor = std::mem::replace(&mut self.floor, 0);
        self.depth += 8;
        body(self);
        self.depth -= 8;
        self.floor = floor;
        emit!(self, ".cfi_endproc");
        self.functions += &std::mem::replace(&mut self.text, caller);
    }

    /// The rest of a function, which may return early or in a tail call.
    fn rest_of_function(&mut self, ret: &str) {
        self.block();
        let next = self.label();
        match self.random.u8(..5) {
            0 => {
                self.jump_if(&next);
                emit!(self, "{ret}; {next}:");
                self.maybe(Self::block);
                emit!(self, "{ret}");
            }
            1 => {
                emit!(self, "jmp {next}");
                self.depth -= 8;
                self.function(&next, |it| it.rest_of_function(ret));
                self.depth += 8;
            }
            _ => emit!(self, "{ret}"),
        }
    }

    /// Every register and flag may stay live, in both directions.
    fn direct_calls(&mut self) {
        let name = self.label();
        if self.random.u8(..8) == 0 {
            self.push();
            emit!(self, "call {name}");
            self.function(&name, |it| it.rest_of_function("ret 8"));
            self.depth -= 8;
            return;
        }
        self.need(ALL_FLAGS);
        self.call_and_forget(&name);
        let ret = self.pick(&["ret", "ret", "rep ret"]);
        self.function(&name, |it| it.rest_of_function(ret));
        let left_undefined = self.undefined;
        for _ in 0..self.random.usize(..3) {
            self.block();
            self.need(ALL_FLAGS);
            self.call_and_forget(&name);
            self.undefined = left_undefined;
        }
    }

    /// A copy of the function leaves no return address below `rsp`.
    fn call_and_forget(&mut self, name: &str) {
        emit!(self, "call {name}; mov qword ptr [rsp - 8], 0");
    }

    /// The ABI holds here, so each side sets what the other need not pass.
    fn indirect_call(&mut self) {
        let name = self.label();
        let mut pointer = String::new();
        let mut branch = |it: &mut Self, mnemonic| {
            it.overwrite(R10);
            pointer = it.pointer_to(&name);
            emit!(it, "{mnemonic} {pointer}");
        };
        if self.random.u8(..4) == 0 {
            let thunk = self.label();
            emit!(self, "call {thunk}");
            self.function(&thunk, |it| {
                it.block();
                branch(it, "jmp");
            });
        } else {
            branch(self, "call");
        }
        self.function(&name, |it| {
            it.overwrite(R11);
            if pointer.to_uppercase().contains("RAX") {
                it.overwrite(RAX);
            }
            it.overwrite_flags();
            it.rest_of_function("ret");
        });
        [RCX, RSI, RDI, R8, R9, R10, R11].into_iter().for_each(|it| self.overwrite(it));
        self.overwrite_flags();
    }

    /// An operand that holds the label's address.
    fn pointer_to(&mut self, label: &str) -> String {
        let register = self.register();
        match self.random.u8(..6) {
            0 => self.cell(label),
            1 => {
                emit!(self, "mov {register:?}, {}", self.cell(label));
                format!("{register:?}")
            }
            2 => {
                emit!(self, "lea {register:?}, [rip + {label}]");
                format!("{register:?}")
            }
            3 => {
                let place = format!("qword ptr [rsp - {}]", self.pick(&[8, 16, 128]));
                emit!(self, "lea {register:?}, [rip + {label}]; mov {place}, {register:?}");
                place
            }
            // Only `rsp` itself may lead to the word that a call is about to push.
            _ => {
                let target = 8 * self.random.i64(0..30);
                let place = self.address_of(target, &[register]);
                emit!(self, "lea {register:?}, [rip + {label}]; mov {place}, {register:?}");
                format!("qword ptr {place}")
            }
        }
    }

    /// The forms that compilers give to `switch` and to computed `goto`.
    fn switch(&mut self) {
        let (table, end) = (self.label(), self.label());
        let cases = [(); 4].map(|()| self.label());
        let index = self.register();
        let base = self.register_but(&[index]);
        let mut target = index;
        self.bound(index, &end);
        let form = self.random.u8(..6);
        if form < 4 {
            let offsets = cases.each_ref().map(|case| format!("{case} - {table}")).join(", ");
            emit!(self, ".section .rodata; .balign 4; {table}: .long {offsets}; .text");
            let offset = if self.random.bool() { index } else { self.register_but(&[base]) };
            emit!(self, "lea {base:?}, [rip + {table}]");
            self.interleave(&[index, base]);
            emit!(self, "movsxd {offset:?}, dword ptr [{base:?} + 4 * {index:?}]");
            self.interleave(&[offset, base]);
            self.leave_maybe(&end);
            target = [self.register(), base, offset, offset][usize::from(form)];
            match form {
                0 => emit!(self, "lea {target:?}, [{base:?} + {offset:?}]"),
                1 => emit!(self, "add {base:?}, {offset:?}"),
                _ => emit!(self, "add {offset:?}, {base:?}"),
            }
            self.interleave(&[target]);
            self.leave_maybe(&end);
            self.compare_maybe(base);
            emit!(self, "{} jmp {target:?}", self.pick(&["", "notrack"]));
        } else {
            emit!(self, ".data; .balign 8; {table}: .quad {}; .text", cases.join(", "));
            self.compare_maybe(base);
            if self.is_fixed && form == 4 {
                emit!(self, "jmp [{table} + 8 * {index:?}]");
            } else {
                emit!(self, "lea {base:?}, [rip + {table}]; jmp [{base:?} + 8 * {index:?}]");
            }
        }
        for case in cases {
            emit!(self, "{case}:");
            self.claim(target);
            self.maybe(Self::block);
            emit!(self, "{}", self.pick(&[&*format!("jmp {end}"), ""]));
        }
        emit!(self, "{end}:");
    }

    /// Leaves `index` below four, or goes to `default`.
    fn bound(&mut self, index: Register, default: &str) {
        let (other, cell) = (self.register(), self.cell("0"));
        let byte = cell.replace("qword", "byte");
        let (check, copy) = match self.random.u8(..4) {
            0 => (format!("{:?}", low(other)), format!("mov {:?}, {:?}", low(index), low(other))),
            1 => (byte.clone(), format!("movzx {:?}, {byte}", low(index))),
            _ => {
                self.undefined = RflagsBits::AF;
                return emit!(self, "and {:?}, 3", low(index));
            }
        };
        emit!(self, "and {:?}, 5; mov {cell}, {other:?}; cmp {check}, 3", low(other));
        self.interleave(&[other]);
        match self.random.bool() {
            true => emit!(self, "ja {default}; {copy}"),
            false => emit!(self, "jbe 1f; jmp {default}; 1: {copy}"),
        }
        self.undefined = 0;
    }

    /// Compilers schedule other work in between, which may read the switch's own registers.
    fn interleave(&mut self, in_use: &[Register]) {
        if self.random.u8(..3) == 0 {
            let (other, used) = (self.register_but(in_use), self.pick(in_use));
            match self.random.bool() {
                true => emit!(self, "mov {other:?}, {used:?}"),
                false => self.overwrite(other),
            }
        }
    }

    /// The table may be read before the code knows that it will jump.
    fn leave_maybe(&mut self, end: &str) {
        if self.random.u8(..8) == 0 {
            emit!(self, "cmp {}, 0; je {end}", self.cell("0"));
            self.undefined = 0;
        }
    }

    /// A jump's register keeps its value only for code that is seen to read it.
    fn claim(&mut self, register: Register) {
        if self.random.bool() {
            emit!(self, "mov {}, {register:?}", self.cell("0"));
        } else {
            self.overwrite(register);
        }
    }

    /// Compilers hoist a comparison that all the cases share.
    fn compare_maybe(&mut self, register: Register) {
        if self.random.bool() {
            emit!(self, "cmp {register:?}, {:?}", self.register());
            self.undefined = 0;
        }
    }

    fn odd_jump(&mut self) {
        let (label, register) = (self.label(), self.register());
        match self.random.u8(..4) {
            // This would hide a function's later returns from its callers.
            0 if !self.is_in_function() => {
                emit!(self, "lea {register:?}, [rip + {label}]; push {register:?}; ret; {label}:");
                self.overwrite_flags();
            }
            1 => emit!(self, "call {label}; {label}: pop {register:?}"),
            2 => {
                // Into the middle of an instruction, as glibc skips a `lock`.
                self.jump_if(&label);
                emit!(self, ".byte 0xf0; {label}: add dword ptr [rip + data], 5");
            }
            _ => {
                emit!(self, "lea {register:?}, [rip + {label}]; jmp {register:?}; {label}:");
                self.claim(register);
            }
        }
    }
}
