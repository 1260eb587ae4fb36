//! Decides which instructions can run inside a window. What is not listed traps.

use iced_x86::{Code, CpuidFeature, FlowControl, Instruction, Mnemonic, OpKind, Register};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// It has no effect that a library can see.
    Vanishes,
    /// It is meant to fault.
    Faults,
    Unconfinable,
    Confinable,
}

pub fn classify(instruction: &Instruction) -> Class {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Prefetch | Prefetchw if !is_defined_prefetch(instruction) => Class::Vanishes,
        // With no shadow stack and no transaction, these are defined to do nothing.
        Rdsspd | Rdsspq | Xabort => Class::Vanishes,
        Nop | Reservednop | Endbr32 | Endbr64 | Fnop | Fneni | Fndisi | Fnsetpm => Class::Vanishes,
        Cldemote | Prefetchit0 | Prefetchit1 | Prefetchwt1 => Class::Vanishes,
        Ud0 | Ud1 | Ud2 | Hlt | Int3 => Class::Faults,
        Syscall | Xgetbv | Xtest => Class::Confinable,
        INVALID | Lar | Lsl | Verr | Verw | Sgdt | Sidt | Sldt | Smsw | Str => Class::Unconfinable,
        _ if instruction.is_privileged()
            || !instruction.cpuid_features().iter().all(|feature| is_ordinary(*feature))
            || !has_ordinary_operands(instruction)
            || !has_ordinary_flow(instruction) =>
        {
            Class::Unconfinable
        }
        _ => Class::Confinable,
    }
}

fn is_defined_prefetch(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Code::Prefetch_m8 | Code::Prefetchw_m8)
}

fn has_ordinary_operands(instruction: &Instruction) -> bool {
    let is_system = |it: Register| it.is_segment_register() || it.is_cr() || it.is_dr();
    let mut registers = (0..instruction.op_count())
        .filter(|operand| instruction.op_kind(*operand) == OpKind::Register)
        .map(|operand| instruction.op_register(operand));
    !registers.any(is_system)
        && !matches!(instruction.mnemonic(), Mnemonic::Lss | Mnemonic::Lfs | Mnemonic::Lgs)
        && instruction.segment_prefix() != Register::GS
        && instruction.stack_pointer_increment().abs() != 2
}

fn has_ordinary_flow(instruction: &Instruction) -> bool {
    use Code::*;
    instruction.flow_control() == FlowControl::Next
        || instruction.is_jcc_short_or_near()
        || matches!(
            instruction.code(),
            Jmp_rel8_64
                | Jmp_rel32_64
                | Jmp_rm64
                | Call_rel32_64
                | Call_rm64
                | Retnq
                | Retnq_imm16
                | Jrcxz_rel8_64
                | Loop_rel8_64_RCX
                | Loope_rel8_64_RCX
                | Loopne_rel8_64_RCX
        )
}

#[rustfmt::skip]
fn is_ordinary(feature: CpuidFeature) -> bool {
    use CpuidFeature::*;
    matches!(
        feature,
        INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CX8 | CMPXCHG16B
            | ADX | BMI1 | BMI2 | LZCNT | POPCNT | MOVBE | PAUSE | PREFETCHW | CLFSH
            | CLFLUSHOPT | CLWB | RDPID | SSE4A | FMA4 | AVX_VNNI | AVX_IFMA | AVX512_VP2INTERSECT
            | CPUID | TSC | RDTSCP | RDRAND | RDSEED
            | FPU | FPU287 | FPU387 | FXSR | MMX
            | SSE | SSE2 | SSE3 | SSSE3 | SSE4_1 | SSE4_2 | AVX | AVX2 | F16C | FMA
            | AES | VAES | PCLMULQDQ | VPCLMULQDQ | SHA | GFNI
            | AVX512F | AVX512VL | AVX512BW | AVX512CD | AVX512DQ | AVX512_IFMA | AVX512_VBMI
            | AVX512_VBMI2 | AVX512_VNNI | AVX512_BITALG | AVX512_VPOPCNTDQ | AVX512_BF16
    )
}
