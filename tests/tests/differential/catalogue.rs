//! Samples of each opcode that this processor has, and that can run with any operands.

use bulkhead_seeded::{Rng, instruction_bytes};
use iced_x86::{
    Code, CpuidFeature, Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction,
    InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use std::collections::BTreeMap;

pub struct Catalogue {
    /// For each opcode, its samples.
    integer: Vec<Vec<Instruction>>,
    others: Vec<Vec<Instruction>>,
}

impl Catalogue {
    pub fn new(mut random: Rng) -> Self {
        let mut samples = BTreeMap::<Code, Vec<Instruction>>::new();
        let mut factory = InstructionInfoFactory::new();
        for _ in 0..3_000_000 {
            let bytes = instruction_bytes(&mut random);
            let mut sample = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
            sample.set_segment_prefix(Register::None);
            sample.set_has_rep_prefix(false);
            sample.set_has_repne_prefix(false);
            if is_harmless(&sample) && !writes_rsp(&sample, &mut factory) {
                samples.entry(sample.code()).or_default().push(sample);
            }
        }
        let (integer, others) = samples.into_values().partition(|it| is_integer(&it[0]));
        Self { integer, others }
    }

    pub fn len(&self) -> usize {
        self.integer.len() + self.others.len()
    }

    pub fn pick(&self, random: &mut Rng) -> Instruction {
        let group = if random.u8(..3) == 0 { &self.others } else { &self.integer };
        let samples = random.choice(group).unwrap();
        *random.choice(samples).unwrap()
    }
}

/// The size of this processor's vector registers.
pub fn vector_size() -> usize {
    match [CpuidFeature::AVX512VL, CpuidFeature::AVX512BW, CpuidFeature::AVX2].map(has) {
        [true, true, _] => 64,
        [_, _, true] => 32,
        _ => 16,
    }
}

/// The rest fault on some operands, or need a setting that the generator gives them elsewhere.
fn is_harmless(sample: &Instruction) -> bool {
    use Mnemonic::*;
    let is_plain = |operand| match sample.op_kind(operand) {
        OpKind::Register => !sample.op_register(operand).is_segment_register(),
        kind => !matches!(kind, OpKind::MemorySegRDI | OpKind::MemorySegEDI),
    };
    let is_excluded = match sample.mnemonic() {
        Bt | Btc | Btr | Bts => {
            (sample.op0_kind(), sample.op1_kind()) == (OpKind::Memory, OpKind::Register)
        }
        INVALID | Div | Idiv | Std | Xlatb | Reservednop | Lss | Lfs | Lgs => true,
        Ldmxcsr | Vldmxcsr | Fldcw | Fldenv | Frstor | Fnstenv | Fnsave => true,
        Lar | Lsl | Verr | Verw | Sgdt | Sidt | Sldt | Smsw | Str => true,
        _ => false,
    };
    !is_excluded
        && sample.flow_control() == FlowControl::Next
        && !(sample.is_privileged() || sample.is_string_instruction() || sample.is_vsib())
        && (0..sample.op_count()).all(is_plain)
        && sample.cpuid_features().iter().all(|feature| has(*feature))
}

fn writes_rsp(sample: &Instruction, factory: &mut InstructionInfoFactory) -> bool {
    factory.info(sample).used_registers().iter().any(|used| {
        used.register().full_register() == Register::RSP
            && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
    })
}

fn is_integer(sample: &Instruction) -> bool {
    use CpuidFeature::*;
    match sample.cpuid_features()[0] {
        BMI1 | BMI2 | ADX | LZCNT | POPCNT | MOVBE | CMOV | CX8 | CMPXCHG16B => true,
        INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 => {
            sample.encoding() == EncodingKind::Legacy
        }
        _ => false,
    }
}

fn has(feature: CpuidFeature) -> bool {
    use CpuidFeature::*;
    macro_rules! detect {
        ($($feature:ident $name:tt)*) => {
            match feature {
                INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CX8 => true,
                FPU | FPU387 | MMX | SSE | SSE2 | MULTIBYTENOP | PAUSE | CLFSH => true,
                $($feature => is_x86_feature_detected!($name),)*
                _ => false,
            }
        };
    }
    detect! {
        CMPXCHG16B "cmpxchg16b" ADX "adx" BMI1 "bmi1" BMI2 "bmi2" LZCNT "lzcnt" POPCNT "popcnt"
        MOVBE "movbe" SSE3 "sse3" SSSE3 "ssse3" SSE4_1 "sse4.1" SSE4_2 "sse4.2" AVX "avx"
        AVX2 "avx2" F16C "f16c" FMA "fma" AES "aes" VAES "vaes" PCLMULQDQ "pclmulqdq"
        VPCLMULQDQ "vpclmulqdq" SHA "sha" GFNI "gfni" AVX_VNNI "avxvnni" AVX512F "avx512f"
        AVX512VL "avx512vl" AVX512BW "avx512bw" AVX512CD "avx512cd" AVX512DQ "avx512dq"
        AVX512_IFMA "avx512ifma" AVX512_VBMI "avx512vbmi" AVX512_VBMI2 "avx512vbmi2"
        AVX512_VNNI "avx512vnni" AVX512_BITALG "avx512bitalg" AVX512_BF16 "avx512bf16"
        AVX512_VPOPCNTDQ "avx512vpopcntdq"
    }
}
