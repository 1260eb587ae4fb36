//! What iced-x86 must say of an instruction, given the role that the verifier found for it.

use crate::instruction::{self, Instruction as Checked, Role};
use crate::memo::Memo;
use crate::operands;
use bulkhead_abi::layout::STACK_REACH;
use bulkhead_abi::slot;
use iced_x86::Mnemonic::{self, *};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfo, InstructionInfoFactory,
    OpAccess, OpKind, Register, UsedMemory,
};
use std::collections::{BTreeMap, HashSet};
use yaxpeax_x86::long_mode::Opcode;

pub struct Oracle {
    factory: InstructionInfoFactory,
    memo: Memo,
    tried: usize,
    accepted: usize,
    mnemonics: HashSet<Mnemonic>,
    /// The allow-list's opcodes that were accepted and compared.
    pub opcodes: BTreeMap<u32, Opcode>,
    /// One example of each kind of disagreement.
    faults: BTreeMap<(&'static str, String), String>,
}

macro_rules! require {
    ($condition:expr) => {
        let holds: bool = $condition;
        if !holds {
            return Err(stringify!($condition));
        }
    };
}

type Verdict = Result<(), &'static str>;

impl Oracle {
    pub fn new() -> Self {
        Self {
            factory: InstructionInfoFactory::new(),
            memo: Memo::new(1 << 20),
            tried: 0,
            accepted: 0,
            mnemonics: HashSet::new(),
            opcodes: BTreeMap::new(),
            faults: BTreeMap::new(),
        }
    }

    pub fn compare(&mut self, bytes: &[u8]) {
        self.tried += 1;
        let verdict = instruction::check(bytes);
        // Half of the time, a hint points at the verdict on one of the last few encodings.
        let hint = self.tried.is_multiple_of(2).then_some(self.tried as u16 % 6);
        let remembered = self.memo.check(bytes, hint).map(|(checked, _)| *checked);
        assert_eq!(remembered, verdict, "{bytes:02x?}");
        let Ok(checked) = verdict else { return };
        self.accepted += 1;
        // Encodings that fault because an unused field is set are compared as if it were clear.
        let [intel, amd] = [DecoderOptions::NONE, DecoderOptions::AMD].map(|options| {
            Decoder::new(64, bytes, options | DecoderOptions::NO_INVALID_CHECK).decode()
        });
        self.mnemonics.insert(intel.mnemonic());
        let agreement = first_part(checked, &intel, bytes)
            .and_then(|first| agree(first, &intel, &amd, self.factory.info(&intel)))
            .and_then(|()| flow(checked.role, &intel, bytes))
            .and_then(|()| settled(checked, &intel, bytes))
            .and_then(|()| operands::compare(bytes, &intel))
            .map(|opcode| self.opcodes.extend(opcode.map(|it| (it as u32, it))));
        if let Err(fault) = agreement {
            let opcode = yaxpeax_x86::long_mode::InstDecoder::default().decode_slice(bytes);
            let example = || format!("{:02x?} {:?}", &bytes[..checked.len.into()], intel.code());
            let kind = format!("{:?}", opcode.map(|decoded| decoded.opcode()));
            self.faults.entry((fault, kind)).or_insert_with(example);
        }
    }

    /// Fails on any disagreement, and if too little was accepted for agreement to mean much.
    pub fn finish(&self, least_mnemonics: usize) {
        let (tried, accepted, mnemonics) = (self.tried, self.accepted, self.mnemonics.len());
        println!("{tried} tried, {accepted} accepted and compared, {mnemonics} mnemonics");
        for ((fault, opcode), example) in &self.faults {
            println!("{fault}: {opcode} {example}");
        }
        assert!(self.faults.is_empty());
        assert!(mnemonics >= least_mnemonics);
    }
}

/// Checks the addition that ends a joined pair, and returns the load that begins it.
fn first_part(
    checked: Checked,
    first: &Instruction,
    bytes: &[u8],
) -> Result<Checked, &'static str> {
    let Role::AddEntryThrough { register, spare } = checked.role else { return Ok(checked) };
    let second = Decoder::new(64, &bytes[first.len()..], DecoderOptions::NONE).decode();
    require!(is(&second, Add, r64(register)) && second.op1_register() == r64(spare));
    require!(register != spare && first.len() + second.len() == usize::from(checked.len));
    Ok(Checked { len: first.len() as u8, ..checked })
}

fn agree(
    checked: Checked,
    intel: &Instruction,
    amd: &Instruction,
    info: &InstructionInfo,
) -> Verdict {
    require!(!intel.is_invalid());
    require!(intel.len() == usize::from(checked.len));
    require!(amd.len() == intel.len() && amd == intel);
    require!(!intel.is_privileged() || intel.mnemonic() == Hlt);
    require!(!intel.is_vsib());
    registers(checked.role, intel, info)?;
    for access in info.used_memory() {
        memory(checked.role, intel, access)?;
    }
    if matches!(intel.mnemonic(), Bt | Btc | Btr | Bts) {
        require!(intel.op0_kind() == OpKind::Register || intel.op1_kind() != OpKind::Register);
    }
    require!(
        matches!(intel.mnemonic(), Ldmxcsr | Vldmxcsr | Fxrstor | Fxrstor64)
            == (checked.role == Role::LoadMxcsr)
    );
    if checked.probes {
        require!(info.used_memory().iter().any(|access| {
            on_stack(access) && matches!(access.access(), OpAccess::Read | OpAccess::Write)
        }));
    }
    meaning(checked.role, intel)
}

/// The bytes that the memo does not compare change neither decoder's mind.
fn settled(checked: Checked, it: &Instruction, bytes: &[u8]) -> Verdict {
    if checked.settled_by == checked.len {
        return Ok(());
    }
    let mut changed = [0; 15];
    let changed = &mut changed[..it.len()];
    changed.copy_from_slice(&bytes[..it.len()]);
    for fill in [0x00, 0x24, 0xff] {
        changed[checked.settled_by.into()..].fill(fill);
        require!(instruction::check(changed) == Ok(checked));
        let other = Decoder::new(64, changed, DecoderOptions::NO_INVALID_CHECK).decode();
        require!((other.code(), other.len()) == (it.code(), it.len()));
    }
    Ok(())
}

fn flow(role: Role, it: &Instruction, bytes: &[u8]) -> Verdict {
    let expected = match role {
        Role::Jump => FlowControl::UnconditionalBranch,
        Role::Branch => FlowControl::ConditionalBranch,
        Role::JumpThroughRegister(_) | Role::JumpThroughSlot => FlowControl::IndirectBranch,
        Role::Trap if it.mnemonic() == Ud2 => FlowControl::Exception,
        _ => FlowControl::Next,
    };
    require!(it.flow_control() == expected);
    if let Role::Jump | Role::Branch = role {
        let distance = instruction::distance(&bytes[..it.len()], it.len() as u8);
        let padded = [&[0xaa; 4], &bytes[..it.len()]].concat();
        require!(instruction::distance(&padded, it.len() as u8) == distance);
        require!(it.op0_kind() == OpKind::NearBranch64);
        require!(it.near_branch64() as i64 == it.len() as i64 + i64::from(distance));
    }
    Ok(())
}

fn registers(role: Role, it: &Instruction, info: &InstructionInfo) -> Verdict {
    let writes = |access| {
        !matches!(
            access,
            OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
        )
    };
    let mut rsp_writes = 0;
    for used in info.used_registers().iter().filter(|used| writes(used.access())) {
        let register = used.register().full_register();
        require!(!register.is_segment_register() && !register.is_cr() && !register.is_dr());
        rsp_writes += usize::from(register == Register::RSP);
        if let Role::Narrow(only) | Role::LoadPointer(only) | Role::AddWindow(only) = role {
            require!(register == r64(only));
        }
        require!(role != Role::SetPointer);
    }
    let pushes_or_pops = matches!(it.mnemonic(), Push | Pushf | Pushfq | Pop)
        && !(it.mnemonic() == Pop && it.op0_register().full_register() == Register::RSP);
    let loads_pointer = is(it, Mov, Register::RSP) && slot_of(it) == Some(slot::POINTER);
    let may =
        pushes_or_pops || loads_pointer || matches!(role, Role::StepStack | Role::SetStack(_));
    require!(rsp_writes == usize::from(may));
    Ok(())
}

fn memory(role: Role, it: &Instruction, access: &UsedMemory) -> Verdict {
    let size = access.memory_size().size();
    require!(size <= 512);
    if access.segment() == Register::GS {
        require!(
            access.address_size() == iced_x86::CodeSize::Code32
                || it.memory_base() == Register::EIP
        );
        require!(size > 0 && access.vsib_size() == 0);
        return Ok(());
    }
    require!(access.address_size() == iced_x86::CodeSize::Code64);
    if access.segment() == Register::FS {
        let offset = slot_of(it).ok_or("fs names no slot")?;
        let read = access.access() == OpAccess::Read;
        require!(match role {
            Role::SetPointer => offset == slot::POINTER && size == 4,
            Role::SetTarget(_) => offset == slot::TARGET && size == 8,
            Role::LoadPointer(_) => offset == slot::POINTER && read && size == 8,
            Role::AddWindow(_) => offset == slot::WINDOW && read && size == 8,
            Role::AddTable(_) => offset == slot::TABLE && read && size == 8,
            Role::AddCode(_) => offset == slot::CODE && read && size == 8,
            Role::JumpThroughSlot => {
                [slot::TARGET, slot::SYSCALL, slot::RETURN, slot::CALLBACK].contains(&offset)
                    && it.is_jmp_near_indirect()
                    && size == 8
            }
            _ => [slot::THREAD, slot::CANARY, slot::POINTER].contains(&offset) && read && size <= 8,
        });
        return Ok(());
    }
    let parts = (access.base(), access.index(), access.scale(), access.displacement());
    require!(match role {
        Role::AddEntry(index) | Role::AddEntryThrough { register: index, .. } =>
            parts == (Register::None, r64(index), 4, 0) && size == 4,
        Role::String { source, destination } => {
            source && parts == (Register::RSI, Register::None, 1, 0)
                || destination && parts == (Register::RDI, Register::None, 1, 0)
        }
        _ => on_stack(access),
    });
    Ok(())
}

/// The instructions of a sequence do what the verifier takes them to do.
fn meaning(role: Role, it: &Instruction) -> Verdict {
    let reach = i64::from(STACK_REACH);
    require!(match role {
        Role::Narrow(r) => is(it, Mov, r32(r)) || is(it, Lea, r32(r)),
        Role::LoadPointer(r) => is(it, Mov, r64(r)),
        Role::AddWindow(r) | Role::AddTable(r) | Role::AddCode(r) => is(it, Add, r64(r)),
        Role::AddEntry(r) => is(it, Add, r32(r)),
        Role::AddEntryThrough { spare, .. } => is(it, Mov, r32(spare)),
        Role::SetStack(r) => is(it, Mov, Register::RSP) && it.op1_register() == r64(r),
        Role::SetTarget(r) => it.mnemonic() == Mov && it.op1_register() == r64(r),
        Role::JumpThroughRegister(r) => is(it, Jmp, r64(r)),
        Role::StepStack if is(it, Lea, Register::RSP) => {
            (it.memory_base(), it.memory_index()) == (Register::RSP, Register::None)
                && (it.memory_displacement64() as i64).abs() <= reach
        }
        Role::StepStack => it.try_immediate(1).is_ok_and(|step| {
            is(it, And, Register::RSP) && (-4096..0).contains(&(step as i64))
                || (is(it, Add, Register::RSP) || is(it, Sub, Register::RSP))
                    && (step as i64).abs() <= reach
        }),
        _ => true,
    });
    Ok(())
}

fn on_stack(access: &UsedMemory) -> bool {
    // `pop [rsp+d]` counts from after its own step.
    let reach = i64::from(STACK_REACH) + 8;
    (access.segment(), access.base(), access.index())
        == (Register::SS, Register::RSP, Register::None)
        && (access.displacement() as i64).abs() <= reach
}

fn slot_of(it: &Instruction) -> Option<u32> {
    let parts = (it.memory_segment(), it.memory_base(), it.memory_index());
    let offset = it.memory_displacement64().try_into().ok();
    offset.filter(|_| parts == (Register::FS, Register::None, Register::None))
}

fn is(it: &Instruction, mnemonic: Mnemonic, first: Register) -> bool {
    it.mnemonic() == mnemonic && it.op0_register() == first
}

fn r64(number: u8) -> Register {
    Register::RAX + u32::from(number)
}

fn r32(number: u8) -> Register {
    Register::EAX + u32::from(number)
}
