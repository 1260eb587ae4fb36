//! Changes bytes of translated code and of its table, and runs whatever the verifier still accepts.

mod machine;
mod mutant;
mod stepper;

use bulkhead_abi::image::{self, Image};
use bulkhead_abi::layout::GUARD;
use bulkhead_abi::slot;
use bulkhead_seeded::{random, rounds};
use bulkhead_tests::report;
use bulkhead_verify::{Rule, verify};
use machine::Machine;
use mutant::{Mutant, Sample};
use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

const MUTANTS_OF_EACH_SAMPLE: usize = 4000;

#[test]
fn no_accepted_mutant_escapes() {
    let mut total = [0; 5];
    for (number, sample) in samples(rounds(4)).enumerate() {
        let counts = in_child(|machine| {
            let mut random = random(1 + number);
            let [mut accepted, mut of_table, mut reached, mut steps] = [0; 4];
            for _ in 0..MUTANTS_OF_EACH_SAMPLE {
                let mutant = sample.mutate(&mut random);
                if verify(&mutant.bytes).is_ok() {
                    let trace = stepper::run(machine, &mutant.bytes, mutant.entry, &mut random);
                    let has_reached = check(&mutant, &trace);
                    accepted += 1;
                    of_table += usize::from(mutant.is_of_table);
                    reached += usize::from(has_reached);
                    steps += trace.steps.len();
                }
            }
            vec![MUTANTS_OF_EACH_SAMPLE, accepted, of_table, reached, steps]
        });
        total.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    let [made, accepted, of_table, reached, steps] = total;
    report(&format!(
        "mutants: {made} made; {accepted} accepted and run ({of_table} of the table), for {steps} \
         instructions; {reached} reached their change; none escaped"
    ));
    assert!(accepted > made / 10 && of_table > 0 && reached > accepted / 2);
}

/// Returns whether the change ran.
fn check(mutant: &Mutant, trace: &stepper::Trace) -> bool {
    let Image { header, code, .. } = Image::parse(&mutant.bytes).unwrap();
    let offsets = trace.steps.iter().map(|step| step.wrapping_sub(header.code_start) as usize);
    let offsets: Vec<_> = offsets.filter(|offset| *offset < code.len()).collect();
    let last = *offsets.iter().max().unwrap_or(&0);
    let all: Vec<_> = mutant::instructions(code).take_while(|it| it.start <= last).collect();
    let find = |offset: &usize| all.binary_search_by_key(offset, |it| it.start).ok();
    let ran: Option<Vec<_>> = offsets.iter().map(|at| Some(all[find(at)?].clone())).collect();
    if let Some(escape) = trace.escape.or(ran.is_none().then_some("entered an instruction")) {
        let bytes = offsets.iter().map(|at| format!("{at:#x} {:02x?}\n", &code[*at..][..12]));
        let (changed, bytes) = (&mutant.changed, bytes.collect::<String>());
        panic!("a mutant {escape}. It was changed at {changed:#x?}, and ran\n{bytes}");
    }
    ran.unwrap().iter().any(|it| it.start < mutant.changed.end && mutant.changed.start < it.end)
}

/// The same machine and mutants, without the verifier's protection.
#[test]
fn rejected_mutants_do_escape() {
    let sample = Sample::of_every_form();
    let counts = in_child(|machine| {
        let mut random = random(0);
        let [mut run, mut escaped] = [0; 2];
        for _ in 0..MUTANTS_OF_EACH_SAMPLE {
            let mutant = sample.mutate(&mut random);
            // Any other rule may be about an instruction that would upset the harness itself.
            use Rule::{Memory, Sequence, Slot, StackPointer, String};
            if let Err(Memory | Sequence | Slot | StackPointer | String) =
                verify(&mutant.bytes).map_err(|rejection| rejection.rule)
            {
                let trace = stepper::run(machine, &mutant.bytes, mutant.entry, &mut random);
                run += 1;
                escaped += usize::from(trace.escape.is_some());
            }
        }
        vec![run, escaped]
    });
    report(&format!("rejected mutants: {} run; {} escaped", counts[0], counts[1]));
    assert!(counts[1] > counts[0] / 4);
}

#[test]
fn each_kind_of_escape_is_noticed() {
    let (window, host) =
        (format!("mov rax, fs:[{}]", slot::WINDOW), "mov rdx, 2 << 32; add rax, rdx");
    let cases = [
        (format!("{window}; {host}; mov byte ptr [rax], 0"), "wrote to the host's data"),
        (format!("{window}; {host}; mov ebx, [rax]"), "read a canary"),
        (format!("mov byte ptr gs:[-{GUARD} - 1], 0"), "wrote to the window below"),
        (
            format!("mov rax, (1 << 32) + {GUARD}; inc byte ptr gs:[rax]"),
            "wrote to the window above",
        ),
        ("mov byte ptr fs:[0x28], 0".into(), "wrote to the host's thread block"),
        ("mov al, [8]".into(), "reached for an address outside"),
        (format!("{window}; jmp rax"), "left the code"),
        (format!("{window}; lea rsp, [rax - {GUARD}]; mov rsp, rax"), "moved rsp out of reach"),
        (format!("inc qword ptr fs:[{}]", slot::CODE), "changed a slot"),
        (format!("mov qword ptr fs:[{}], 1", slot::POINTER), "changed a slot"),
        (format!("mov qword ptr fs:[{}], 1", slot::TARGET), "changed a slot"),
        ("xor eax, eax; wrgsbase rax".into(), "changed a segment's base"),
        ("push 0; popfq".into(), "changed a system flag"),
        ("push 0; ldmxcsr [rsp]".into(), "lost the host's MXCSR"),
        (format!("mov eax, {}; syscall", libc::SYS_getpid), "made a system call"),
    ];
    for (source, expected) in cases {
        let code = mutant::link(&source, "-static -Wl,--oformat=binary,--entry=0");
        let bytes = image::build(0x1000..0x2000, 0x2000, &code, [(0x1000, 0)]);
        assert!(verify(&bytes).is_err(), "{source}");
        in_child(|machine| {
            let escape = stepper::run(machine, &bytes, 0, &mut random(0)).escape;
            assert_eq!(escape, Some(expected), "{source}");
            Vec::new()
        });
    }
}

fn samples(groups: usize) -> impl Iterator<Item = Sample> {
    let mut random = random(0);
    let libraries = ["libc.so.6", "libz.so.1", "libm.so.6"].map(mutant::Library::find);
    (0..groups).flat_map(move |_| {
        let real = libraries.each_ref().map(|library| library.sample(&mut random));
        [Sample::of_every_form(), Sample::of_every_form()].into_iter().chain(real)
    })
}

/// Gives `job` a machine in a process of its own, for a minute at most.
fn in_child(job: impl FnOnce(Machine) -> Vec<usize>) -> Vec<usize> {
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    // SAFETY: the child takes no lock but glibc's, which `fork` keeps sound, and never returns.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let result = catch_unwind(AssertUnwindSafe(|| {
            // SAFETY: it takes no pointer.
            unsafe { libc::alarm(60) };
            let machine = Machine::new();
            stepper::install();
            machine.forbid_system_calls();
            job(machine)
        }));
        let result = result.map_err(|panic| panic.downcast::<String>().map(|text| *text).ok());
        let _ = writer.write_all(serde_json::to_string(&result).unwrap().as_bytes());
        // SAFETY: it takes no pointer.
        unsafe { libc::_exit(0) };
    }
    drop(writer);
    let (mut text, mut status) = (String::new(), 0);
    reader.read_to_string(&mut text).unwrap();
    // SAFETY: the child is ours, and `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0, "the harness died");
    let result: Result<_, Option<String>> = serde_json::from_str(&text).unwrap();
    result.unwrap_or_else(|message| panic!("{}", message.unwrap_or_default()))
}
