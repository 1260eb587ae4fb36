//! Pieces that move `rsp`, or keep a value in the red zone.

use crate::generator::{ALL_FLAGS, Generator, emit, low};
use iced_x86::{Register::RBP, RflagsBits};

impl Generator<'_> {
    pub fn stack_game(&mut self) {
        let (a, b) = (self.register(), self.register());
        match self.random.u8(..7) {
            0 => {
                let place = 8 * self.random.i64(1..=16);
                emit!(self, "mov [rsp - {place}], {a:?}");
                self.block();
                emit!(self, "mov {b:?}, [rsp - {place}]");
            }
            1 | 2 => {
                self.push();
                self.block();
                self.pop();
            }
            3 => self.frame(),
            4 => {
                self.need(ALL_FLAGS);
                emit!(self, "pushfq");
                self.below(8);
                // Sometimes with the direction flag, which is read back and cleared.
                emit!(self, "and qword ptr [rsp], 0x8d5");
                match self.random.bool() {
                    true => emit!(self, "popfq"),
                    false => emit!(self, "or byte ptr [rsp + 1], 4; popfq; pushfq; pop {a:?}; cld"),
                }
                self.undefined = 0;
            }
            _ => {
                let size = self.frame_size();
                self.move_stack(-size);
                self.block();
                self.move_stack(size);
            }
        }
    }

    /// A block that runs after `rsp` has gone down by `size`.
    pub fn below(&mut self, size: i64) {
        self.depth += size;
        self.block();
        self.depth -= size;
    }

    pub fn push(&mut self) {
        match self.random.u8(..6) {
            0 => emit!(self, "push {}", self.random.i32(..)),
            1 => emit!(self, "push rsp"),
            2 => emit!(self, "push qword ptr {}", self.address(1)),
            _ => emit!(self, "push {:?}", self.register()),
        }
        self.depth += 8;
    }

    fn pop(&mut self) {
        if self.random.u8(..3) > 0 {
            self.depth -= 8;
            return emit!(self, "pop {:?}", self.register());
        }
        // The operand sees `rsp` after the pop, and the code that prepares it sees it before.
        let place = match self.random.bool() {
            true => format!("[rsp + {}]", self.depth - 8 + self.random.i64(self.floor..200)),
            false => {
                let (base, offset) = (self.register(), self.random.i64(self.floor..1000));
                self.point(base, offset);
                format!("[{base:?}]")
            }
        };
        self.depth -= 8;
        emit!(self, "pop qword ptr {place}");
    }

    fn frame_size(&mut self) -> i64 {
        8 * match self.pick(&[4, 16, 40, 0x2000, 0x4000]) {
            0x2000 => self.random.i64(0x1fff..=0x2001),
            limit => self.random.i64(0..limit),
        }
    }

    fn frame(&mut self) {
        let (outside, size) = (self.depth, self.frame_size() % 0x8000);
        if self.random.u8(..4) == 0 {
            emit!(self, "enter {size}, 0");
        } else {
            emit!(self, "push rbp; mov rbp, rsp; sub rsp, {size}");
        }
        self.depth += 8 + size;
        if self.random.bool() {
            let alignment = self.pick(&[16, 32, 64, 4096]);
            emit!(self, "and rsp, -{alignment}");
            self.depth += (-self.depth).rem_euclid(alignment);
            self.undefined = RflagsBits::AF;
        }
        self.block();
        self.point(RBP, -outside - 8);
        emit!(self, "{}", self.pick(&["leave", "mov rsp, rbp; pop rbp"]));
        self.depth = outside;
    }

    fn move_stack(&mut self, step: i64) {
        let register = self.register();
        let load = format!("lea {register:?}, [rsp + {step}]");
        match self.random.u8(..15) {
            0 | 1 => emit!(self, "add rsp, {step}"),
            2 | 3 => emit!(self, "sub rsp, {}", -step),
            4 => emit!(self, "lea rsp, [rsp + {step}]"),
            5 => emit!(self, "mov {register:?}, {}; sub rsp, {register:?}", -step),
            6 => emit!(self, "mov {register:?}, {}; lea rsp, [rsp + 8 * {register:?}]", step / 8),
            7 => emit!(self, "{load}; mov rsp, {register:?}"),
            8 => emit!(self, "{load}; mov esp, {:?}", low(register)),
            9 => emit!(self, "{load}; xchg rsp, {register:?}"),
            10 => emit!(self, "{load}; push {register:?}; pop rsp"),
            11 => emit!(self, "mov {register:?}, rsp; lea rsp, [{register:?} + {step}]"),
            12 => {
                self.need(ALL_FLAGS);
                emit!(self, "{load}; cmovc rsp, {register:?}; cmovnc rsp, {register:?}");
            }
            13 => emit!(self, "add rsp, {}", self.cell(&step.to_string())),
            _ => {
                let cell = self.cell("0");
                emit!(self, "{load}; mov {cell}, {register:?}; mov rsp, {cell}");
            }
        }
        self.depth -= step;
    }
}
