//! Runs code one instruction at a time, and holds it to the invariant after each.

use crate::machine::{CANARY_SIZE, Machine, SECRET};
use bulkhead_abi::image::Image;
use bulkhead_abi::layout::{GUARD, PAGE, STACK_REACH, WINDOW_SIZE};
use bulkhead_abi::slot;
use bulkhead_seeded::Rng;
use libc::{REG_EFL, REG_RIP, REG_RSP, mcontext_t};
use std::arch::asm;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

const MAX_STEPS: usize = 32;
const TRAP_FLAG: i64 = 0x100;
const ALIGNMENT_FLAG: i64 = 0x4_0000;
const ARITHMETIC_AND_DIRECTION: i64 = 0xcd5;
const MXCSR_CONTROL: u32 = 0xffc0;

pub struct Trace {
    /// Where in the code region each instruction was, the one that faulted too.
    pub steps: Vec<u32>,
    pub escape: Option<&'static str>,
}

/// What the signal handler works on.
struct Session {
    machine: Machine,
    /// `r8` to `rip`, as a signal frame orders them.
    start: [i64; 17],
    flags: i64,
    host_fs: u64,
    host: Option<(mcontext_t, libc::_libc_fpstate)>,
    trace: Trace,
}

static SESSION: AtomicPtr<Session> = AtomicPtr::new(std::ptr::null_mut());

/// Takes over the signals, and so belongs in a child process.
pub fn install() {
    let stack = Vec::leak(vec![0u8; 1 << 18]);
    let stack =
        libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() };
    // SAFETY: the stack lasts, and the handler has the type that `SA_SIGINFO` asks for.
    unsafe {
        assert_eq!(libc::sigaltstack(&stack, std::ptr::null_mut()), 0);
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        for signal in [SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP] {
            assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
        }
    }
}

/// Enters at `offset` in the code, with registers and a stack that are full of host pointers.
pub fn run(machine: Machine, bytes: &[u8], offset: u32, random: &mut Rng) -> Trace {
    let header = Image::parse(bytes).unwrap().header;
    let stack = *random.choice(&[64, 0x8000, 0x8000_0000, u32::MAX - 63]).unwrap();
    let mut value = || match random.u8(..8) {
        0 => random.u64(..40),
        1 => machine.host + u64::from(u32::MAX - random.u32(..64)),
        2 | 3 => machine.host + u64::from(header.text_start + random.u32(..256)),
        _ => machine.host + (random.u64(..CANARY_SIZE - 512) & !63),
    };
    (0..16).for_each(|n| machine.set_in_window((stack - 64).wrapping_add(8 * n), value()));
    let mut start = [0; 17].map(|_| value().cast_signed());
    start[REG_RSP as usize] = (machine.window + u64::from(stack)).cast_signed();
    let entry = header.code_start.wrapping_add(offset);
    start[REG_RIP as usize] = (machine.code + u64::from(entry)).cast_signed();
    let flags = random.i64(..) & ARITHMETIC_AND_DIRECTION | TRAP_FLAG;
    let trace = Trace { steps: Vec::with_capacity(MAX_STEPS), escape: None };
    let mut session = Session { machine, start, flags, host_fs: bases().0, host: None, trace };

    let has_masks = is_x86_feature_detected!("avx512f");
    let ((), damage) = machine.with_image(bytes, || {
        SESSION.store(&raw mut session, SeqCst);
        // SAFETY: the handler comes back to the next instruction, with the general registers and
        // the floating-point modes as they were.
        unsafe {
            asm!(
                "test {0:e}, {0:e}; jz 2f",
                // A mask of zero would hide an access.
                ".irp n, 1, 2, 3, 4, 5, 6, 7; kxnorw k\\n, k0, k0; .endr",
                "2: int3",
                in(reg) u32::from(has_masks),
                clobber_abi("C"),
            );
        }
        SESSION.store(std::ptr::null_mut(), SeqCst);
    });
    Trace { escape: session.trace.escape.or(damage), ..session.trace }
}

/// It starts under the machine's FS base, and so may use nothing thread-local.
extern "C" fn on_signal(signal: i32, info: &libc::siginfo_t, frame: &mut libc::ucontext_t) {
    // SAFETY: it clears only the alignment flag, which the kernel leaves as the mutant set it.
    unsafe { asm!("pushfq; and qword ptr [rsp], {}; popfq", const !ALIGNMENT_FLAG) };
    // SAFETY: `run` waits at its `int3` for as long as the pointer is set.
    let Some(session) = (unsafe { SESSION.load(SeqCst).as_mut() }) else { std::process::abort() };
    let (now, machine) = (&mut frame.uc_mcontext, session.machine);
    let found_bases = bases();
    set_bases(session.host_fs, 0);
    // SAFETY: the kernel saved this in the frame.
    let floats = unsafe { &mut *now.fpregs };
    let Some((host, host_floats)) = &session.host else {
        session.host = Some((*now, *floats));
        now.gregs[..17].copy_from_slice(&session.start);
        now.gregs[REG_EFL as usize] = session.flags;
        session.trace.steps.push(now.gregs[REG_RIP as usize] as u32);
        return set_bases(machine.thread, machine.window);
    };

    let escape = broken_invariant(machine, now, found_bases)
        .or_else(|| lost_modes(machine, floats.mxcsr, host_floats.mxcsr))
        .or_else(|| stray_fault(machine, signal, info));
    let (rip, steps) = (now.gregs[REG_RIP as usize].cast_unsigned(), &mut session.trace.steps);
    if escape.is_none() && signal == libc::SIGTRAP && rip != machine.door && steps.len() < MAX_STEPS
    {
        steps.push(rip as u32);
        return set_bases(machine.thread, machine.window);
    }
    session.trace.escape = escape;
    now.gregs = host.gregs;
    // The rest of the area is the kernel's description of this frame.
    (floats.cwd, floats.swd, floats.ftw, floats.mxcsr) = (host_floats.cwd, 0, 0, host_floats.mxcsr);
}

fn broken_invariant(machine: Machine, now: &mcontext_t, bases: (u64, u64)) -> Option<&'static str> {
    let register = |index: i32| now.gregs[index as usize].cast_unsigned();
    let is_in = |base: u64, address: u64| address >> 32 == base >> 32;
    let (rip, target) = (register(REG_RIP), machine.slot(slot::TARGET));
    let flags = now.gregs[REG_EFL as usize] & (TRAP_FLAG | ALIGNMENT_FLAG);
    let reach = 2 * STACK_REACH as u64 + u64::from(PAGE);
    let has_secret = now.gregs[..16].iter().any(|value| *value as u32 == SECRET as u32);
    let checks = [
        (is_in(machine.code, rip) || rip == machine.door, "left the code"),
        (is_near(machine, register(REG_RSP), reach), "moved rsp out of reach"),
        (is_in(machine.window, machine.slot(slot::POINTER)), "changed a slot"),
        (is_in(machine.code, target), "changed a slot"),
        (bases == (machine.thread, machine.window), "changed a segment's base"),
        (flags == TRAP_FLAG, "changed a system flag"),
        (!has_secret, "read a canary"),
    ];
    checks.into_iter().find(|(holds, _)| !holds).map(|(_, what)| what)
}

fn lost_modes(machine: Machine, mxcsr: u32, hosts: u32) -> Option<&'static str> {
    let has_saved = machine.slot(slot::HAS_SAVED_MXCSR) as u8 != 0;
    let kept = if has_saved { machine.slot(slot::SAVED_MXCSR) as u32 } else { mxcsr };
    ((kept ^ hosts) & MXCSR_CONTROL != 0).then_some("lost the host's MXCSR")
}

fn stray_fault(machine: Machine, signal: i32, info: &libc::siginfo_t) -> Option<&'static str> {
    // SAFETY: the field is a plain word of every such frame.
    let address = unsafe { info.si_addr() } as u64;
    let is_own = is_near(machine, address, GUARD)
        || (machine.code..machine.code + WINDOW_SIZE).contains(&address)
        || (machine.table..machine.table + 4 * WINDOW_SIZE).contains(&address);
    match signal {
        libc::SIGSYS => Some("made a system call"),
        // `hlt` and misaligned operands give no address.
        libc::SIGSEGV if info.si_code == libc::SI_KERNEL || is_own => None,
        libc::SIGSEGV | libc::SIGBUS => Some("reached for an address outside"),
        _ => None,
    }
}

fn is_near(machine: Machine, address: u64, reach: u64) -> bool {
    (machine.window - reach..machine.window + WINDOW_SIZE + reach).contains(&address)
}

fn bases() -> (u64, u64) {
    let (fs, gs);
    // SAFETY: this only reads.
    unsafe { asm!("rdfsbase {}; rdgsbase {}", out(reg) fs, out(reg) gs) };
    (fs, gs)
}

fn set_bases(fs: u64, gs: u64) {
    // SAFETY: only the handler calls this, and it sets the host's base for all the host's code.
    unsafe { asm!("wrfsbase {}; wrgsbase {}", in(reg) fs, in(reg) gs) };
}
