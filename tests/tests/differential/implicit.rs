//! Instructions whose operands are implicit or must be prepared. The translator emulates most.

use crate::catalogue::vector_size;
use crate::generator::{ALL_FLAGS, Generator, emit, low};
use iced_x86::Register::{R11, RAX, RBX, RCX, RDI, RDX, RSI};
use iced_x86::RflagsBits;

/// The middle of `data`, as an offset from `stack`.
const MIDDLE: i64 = 768;

impl Generator<'_> {
    pub fn implicit_operands(&mut self) {
        match self.random.u8(..14) {
            0..3 => self.string(),
            3..6 => self.bit_test(),
            6..9 if vector_size() > 16 => self.gather_or_scatter(),
            9 => self.division(),
            10 => self.modes(),
            _ => self.rarity(),
        }
    }

    fn string(&mut self) {
        for register in [RSI, RDI] {
            let offset = MIDDLE + self.random.i64(-200..200);
            self.point(register, offset);
        }
        let name = self.pick(&["movs", "stos", "lods", "cmps", "scas"]);
        let prefix = self.pick(&["", "rep", "repne"]);
        if !prefix.is_empty() {
            emit!(self, "mov {RCX:?}, {}", self.random.i64(-3..20).max(0));
        }
        let instruction = format!("{prefix} {name}{}", self.pick(&["b", "w", "d", "q"]));
        match self.random.u8(..3) {
            0 => emit!(self, "std; {instruction}; cld"),
            _ => emit!(self, "{instruction}"),
        }
    }

    fn bit_test(&mut self) {
        let bit = self.register();
        emit!(self, "mov {bit:?}, {}", self.random.i64(-3000..3000));
        let place = self.address_of(MIDDLE, &[bit]);
        let name = self.pick(&["bt", "bts", "btr", "btc", "lock bts", "lock btr"]);
        emit!(self, "{name} {place}, {:?}", self.pick(&[bit, low(bit)]));
        self.undefined &= RflagsBits::ZF;
        self.undefined |= ALL_FLAGS & !(RflagsBits::CF | RflagsBits::ZF);
    }

    fn gather_or_scatter(&mut self) {
        let is_evex = vector_size() == 64 && self.random.bool();
        let width = self.pick(&[16, 32, if is_evex { 64 } else { 32 }]);
        let (index_size, size) = (self.pick(&[4, 8]), self.pick(&[4, 8]));
        let lanes = width / index_size.max(size);
        let mut numbers: Vec<_> = (0..if is_evex { 32 } else { 16 }).collect();
        self.random.shuffle(&mut numbers);
        let vector = |which: usize, size: usize| {
            format!("{}mm{}", ["x", "y", "z"][lanes * size / 32], numbers[which])
        };
        let (data, index, mask) = (vector(0, size), vector(1, index_size), vector(2, size));

        let table = self.label();
        let indexes = [(); 16].map(|()| self.random.i8(-50..50).to_string()).join(", ");
        emit!(self, ".data; {table}: .{index_size}byte {indexes}; .text");
        emit!(self, "vmovups {index}, [rip + {table}]");
        let base = match self.random.u8(..4) {
            0 => format!("rsp + {}", self.depth + MIDDLE),
            _ => {
                let base = self.register();
                self.point(base, MIDDLE - 8);
                format!("{base:?} + 8")
            }
        };
        let place = format!("[{base} + {index} * {}]", self.pick(&[1, 2, 4, 8]));
        let letter = |size| if size == 4 { "d" } else { "q" };
        let float = if size == 4 { "ps" } else { "pd" };
        let (v, element) = self.pick(&[("vp", letter(size)), ("v", float)]);
        let (kind, k) = (format!("{}{element}", letter(index_size)), self.random.u8(1..8));
        match (is_evex, self.random.bool()) {
            (false, _) => emit!(self, "{v}gather{kind} {data}, {place}, {mask}"),
            (true, false) => emit!(self, "{v}gather{kind} {data}{{k{k}}}, {place}"),
            (true, true) => emit!(self, "{v}scatter{kind} {place}{{k{k}}}, {data}"),
        }
    }

    fn division(&mut self) {
        let place = self.address_of(MIDDLE, &[RAX, RDX]);
        let (name, size) = (self.pick(&["div", "idiv"]), self.pick(&["dword", "qword"]));
        // With a divisor of 0 or -1 it could fault.
        emit!(self, "mov byte ptr {place}, 6; mov edx, 0; {name} {size} ptr {place}");
        self.undefined = ALL_FLAGS;
    }

    /// Changes how floating-point results are rounded.
    fn modes(&mut self) {
        let (place, rounding) = (self.address(4), self.random.u32(..4));
        match self.random.u8(..3) {
            0 => emit!(self, "mov word ptr {place}, {}; fldcw {place}", 0x37f | rounding << 10),
            1 => emit!(self, "mov dword ptr {place}, {}; ldmxcsr {place}", 0x1f80 | rounding << 13),
            _ => {
                let area = self.label();
                emit!(self, ".bss; .balign 16; {area}: .zero 512; .text; fxsave [rip + {area}]");
                self.instruction();
                emit!(self, "fxrstor [rip + {area}]");
            }
        }
    }

    fn rarity(&mut self) {
        let (register, [a, b]) = (self.register(), [(); 2].map(|()| self.random.u8(..8)));
        match self.random.u8(..5) {
            0 => {
                self.point(RBX, MIDDLE);
                emit!(self, "xlatb");
            }
            1 => {
                self.point(RDI, MIDDLE);
                let names = ["maskmovq mm", "maskmovdqu xmm", "vmaskmovdqu xmm"];
                let name = self.pick(&names[..if vector_size() > 16 { 3 } else { 2 }]);
                emit!(self, "{name}{a}, {}{b}", name.split_once(' ').unwrap().1);
            }
            2 => {
                // The canary differs between the runs, so only its check can be compared.
                let load = format!("mov {register:?}, fs:[0x28]");
                let push = format!("push qword ptr fs:[0x28]; pop {register:?}");
                emit!(self, "{}", self.pick(&[&load, &push]));
                emit!(self, "mov qword ptr [rsp - 8], 0");
                match self.pick(&["sub", "xor", "cmp"]) {
                    "cmp" => emit!(self, "cmp fs:[0x28], {register:?}; mov {register:?}, 0"),
                    check => emit!(self, "{check} {register:?}, fs:[0x28]"),
                }
                self.undefined = RflagsBits::AF;
            }
            3 => emit!(self, "{} {register:?}, fs:[0]", self.pick(&["mov", "add", "cmp"])),
            _ => {
                emit!(self, "mov eax, 1; mov edi, 1; lea rsi, [rip + data]; mov edx, 0; syscall");
                // It holds the flags, dead ones too.
                self.overwrite(R11);
            }
        }
    }
}
