//! The checking mode: an address with a high half faults, instead of folding into the window.

use super::emitter::Emitter;
use super::memory::{has_memory, in_window};
use crate::registers::low;
use bulkhead_abi::layout::WIDE_POINTER_TRAP;
use iced_x86::Register::{self, CL, ESP, RAX, RCX, RDI, RSI, RSP};
use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic, OpKind};

const JRCXZ: u8 = 0xe3;

/// Checks each address that an instruction takes from registers. Nothing here changes a flag.
pub fn addresses(out: &mut Emitter, stock: &Instruction) {
    if let Some(address) = explicit(stock) {
        check(out, address);
    }
    for kind in stock.op_kinds() {
        let pointer = match kind {
            OpKind::MemorySegRSI => MemoryOperand::with_base(RSI),
            OpKind::MemorySegRDI | OpKind::MemoryESRDI => MemoryOperand::with_base(RDI),
            _ => continue,
        };
        if stock.has_rep_prefix() || stock.has_repne_prefix() {
            out.skip(JRCXZ, |out| check(out, pointer));
        } else {
            check(out, pointer);
        }
    }
}

fn explicit(stock: &Instruction) -> Option<MemoryOperand> {
    use Mnemonic::{Lea, Prefetch, Prefetchnta, Prefetcht0, Prefetcht1, Prefetcht2, Prefetchw};
    let is_access = !matches!(
        stock.mnemonic(),
        Lea | Prefetch | Prefetchw | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2
    );
    if !has_memory(stock) || !is_access || stock.segment_prefix() == Register::FS {
        return None;
    }
    let wide = |register: Register| if register.is_gpr64() { register } else { Register::None };
    let (base, index) = (wide(stock.memory_base()), wide(stock.memory_index()));
    if matches!((base, index), (Register::None | RSP, Register::None)) {
        return None;
    }
    let scale = if index == Register::None { 1 } else { stock.memory_index_scale() };
    let displacement = stock.memory_displacement64() as i64;
    let size = if base == Register::None { 8 } else { (displacement != 0).into() };
    Some(MemoryOperand::with_base_index_scale_displ_size(base, index, scale, displacement, size))
}

fn check(out: &mut Emitter, mut address: MemoryOperand) {
    out.spill(RCX);
    if address.base == RSP {
        address.base = RCX;
        if address.index == RCX {
            address.base = RAX;
            out.spill(RAX);
        }
        emit!(out, Code::Mov_r32_rm32, low(address.base), ESP);
    }
    emit!(out, Code::Lea_r64_m, RCX, address);
    emit!(out, Code::Bswap_r64, RCX);
    out.narrow(RCX);
    let trap = in_window(Register::None, Register::None, 1, WIDE_POINTER_TRAP);
    out.skip(JRCXZ, |out| emit!(out, Code::Mov_r8_rm8, CL, trap));
    out.restore();
}
