//! Memory operands of every form, each aimed at memory that is compared.

use crate::generator::{Generator, emit, low};
use iced_x86::{Instruction, Register};
use std::fmt;

/// The thread block's offset from `stack` in `frame.s`.
const THREAD: i64 = 1280;

#[derive(Clone, Copy, Default)]
pub struct Address {
    segment: Register,
    base: Register,
    index: Register,
    scale: u32,
    displacement: i64,
    /// The displacement counts from `stack`.
    is_symbolic: bool,
}

impl Generator<'_> {
    /// A place with room for 64 bytes. Sets the registers that it names, and no flag.
    pub fn address(&mut self, alignment: i64) -> Address {
        let end = if self.random.bool() { 64 } else { THREAD - 64 };
        let target = self.random.i64(self.floor..end) & -alignment;
        self.address_of(target, &[])
    }

    /// An operand for `stack + target` that names none of `taken`.
    pub fn address_of(&mut self, target: i64, taken: &[Register]) -> Address {
        let mut address = Address { scale: 1, displacement: target, ..Address::default() };
        let form = self.random.u8(..12);
        if form == 0 {
            return Address { base: Register::RIP, is_symbolic: true, ..address };
        }
        if self.random.bool() {
            let index = if self.random.bool() { self.random.i64(-9..9) } else { self.far() / 8 };
            (address.index, address.scale) = (self.register_but(taken), self.pick(&[1, 2, 4, 8]));
            // An absolute displacement has no room for a far index.
            let index = if form == 1 { index % 1000 } else { index };
            emit!(self, "mov {:?}, {index}", address.index);
            address.displacement -= index * i64::from(address.scale);
        }
        let base = self.register_but(&[taken, &[address.index]].concat());
        let displacement = [0, self.random.i8(..).into(), self.far()][self.random.usize(..3)];
        match form {
            1 if self.is_fixed => address.is_symbolic = true,
            2..5 => {
                address.base = Register::RSP;
                address.displacement += self.depth;
            }
            5 | 6 => {
                address.segment = Register::FS;
                address.displacement -= THREAD;
                if form == 6 {
                    emit!(self, "mov {base:?}, {}", address.displacement - displacement);
                    (address.base, address.displacement) = (base, displacement);
                }
            }
            _ => {
                self.point(base, address.displacement - displacement);
                (address.base, address.displacement) = (base, displacement);
                match form {
                    7 => (address.base, address.index) = (low(base), low(address.index)),
                    8 => address.segment = self.pick(&[Register::CS, Register::DS]),
                    _ => {}
                }
            }
        }
        address
    }

    /// Sets `register` to `stack + offset`, which may be negative or more than 32 bits.
    pub fn point(&mut self, register: Register, offset: i64) {
        match self.random.u8(..4) {
            0 => emit!(self, "lea {register:?}, [rsp + {}]", self.depth),
            1 => {
                emit!(self, "mov {register:?}, fs:[{}]", self.pick(&[0, 0x10]));
                return emit!(self, "lea {register:?}, [{register:?} + {}]", offset - THREAD);
            }
            _ => emit!(self, "lea {register:?}, [rip + stack]"),
        }
        emit!(self, "lea {register:?}, [{register:?} + {offset}]");
    }

    fn far(&mut self) -> i64 {
        self.random.i64(-1 << 29..1 << 29)
    }
}

impl Address {
    pub fn apply(&self, instruction: &mut Instruction) {
        let is_absolute = self.base == Register::None;
        let size =
            if is_absolute || self.is_symbolic { 8 } else { (self.displacement != 0).into() };
        instruction.set_segment_prefix(self.segment);
        instruction.set_memory_base(self.base);
        instruction.set_memory_index(self.index);
        instruction.set_memory_index_scale(self.scale);
        instruction.set_memory_displacement64(self.displacement.cast_unsigned());
        instruction.set_memory_displ_size(size);
    }

    /// The displacement, if the linker must supply it. It starts `tail` bytes from the
    /// instruction's end.
    pub fn relocation(&self, tail: usize) -> Option<String> {
        let origin = if self.base == Register::RIP { format!("- . - {tail}") } else { "".into() };
        self.is_symbolic.then(|| format!("stack + {} {origin}", self.displacement))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { segment, base, index, scale, displacement, is_symbolic } = *self;
        let terms = [
            (segment != Register::None, format!("{segment:?}:")),
            (true, "[".to_owned()),
            (base != Register::None, format!("{base:?} + ")),
            (index != Register::None, format!("{index:?} * {scale} + ")),
            (is_symbolic, "stack + ".to_owned()),
            (true, format!("{displacement}]")),
        ];
        terms.iter().filter(|(is_used, _)| *is_used).try_for_each(|(_, term)| out.write_str(term))
    }
}
