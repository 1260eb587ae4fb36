//! The rules about an image as a whole: its header, its table and the end of its code.

mod support;

use bulkhead_abi::image::{FILL, HEADER_OFFSET, Image, MAX_ADDRESS, build_with_cases};
use bulkhead_abi::layout::PAGE;
use bulkhead_verify::{Rejection, Rule, verify};
use support::{CODE_START, TEXT, assemble, image, verdict};

const CODE: usize = PAGE as usize;
const TABLE: usize = 2 * CODE;

#[test]
fn nothing_succeeds_unchecked() {
    let whole = image(&[0x90], &[0]);
    assert_eq!(verify(&whole).unwrap().instructions(), CODE);

    let with_field = |index: usize, value: u32| {
        let mut bytes = whole.clone();
        bytes[HEADER_OFFSET + 8 + 4 * index..][..4].copy_from_slice(&value.to_le_bytes());
        bytes
    };
    let no_code = with_field(3, 0);
    let no_table = with_field(1, 0);
    let half_a_page = with_field(3, PAGE / 2);
    // A zero entry would lead into the translated code.
    let code_over_text = with_field(2, TEXT.start);
    let cut = &whole[..whole.len() - 1];
    for bytes in [&[], &whole[1..], cut, &no_code, &no_table, &half_a_page, &code_over_text] {
        assert_eq!(verify(bytes).unwrap_err(), Rejection { rule: Rule::Header, offset: 0 });
    }
}

#[test]
fn no_header_wraps_or_overlaps() {
    // The stock code's start and length, the code's, and the cases' length, in pages.
    let accepts = |pages: [u32; 5], change: fn(&mut [u32; 5])| {
        let mut fields = pages.map(|count| count * PAGE);
        change(&mut fields);
        let mut bytes = image(&[], &[]);
        bytes.resize(32 * CODE, 0);
        let fields = fields.map(u32::to_le_bytes);
        bytes[HEADER_OFFSET + 8..][..20].copy_from_slice(fields.as_flattened());
        verify(&bytes).inspect_err(|error| assert_eq!(error.rule, Rule::Header)).is_ok()
    };
    let (top, last) = (MAX_ADDRESS / PAGE, u32::MAX / PAGE);
    for pages in [[0, 1, 1, 1, 0], [1, 1, 3, 1, 1], [top - 3, 1, top - 1, 1, 1]] {
        assert!(accepts(pages, |_| {}), "{pages:?}");
    }
    let overlapping = [[1, 1, 3, 1, 2], [1, 2, 3, 1, 1], [4, 1, 3, 1, 0]];
    let wrapping = [[0, 1, 1, 1, 2], [last, 1, 3, 1, 0], [1, 1, last, 1, 0]];
    let too_high = [[1, 1, top, 1, 0], [1, 1, top - 1, 2, 0]];
    for pages in [&overlapping[..], &wrapping, &too_high].concat() {
        assert!(!accepts(pages, |_| {}), "{pages:?}");
    }
    // Whole pages are mapped, so the rest of a part's last page would go unchecked.
    assert!(!accepts([1, 1, 5, 1, 1], |fields| fields[0] += 32));
    assert!(!accepts([1, 1, 5, 1, 1], |fields| fields[1] -= 32));
    assert!(!accepts([1, 1, 5, 1, 1], |fields| fields[2] += 32));
    assert!(!accepts([1, 1, 5, 1, 1], |fields| fields[4] -= 32));
}

#[test]
fn the_verdict_borrows_the_bytes_that_were_checked() {
    let bytes = image(&[0x90], &[0]);
    let Image { header, code, table, .. } = verify(&bytes).unwrap().image();
    assert!(std::ptr::eq(code, &bytes[header.code_bytes()]));
    assert!(std::ptr::eq(table.as_flattened(), &bytes[header.table_bytes()]));
}

#[test]
fn unreachable_code_is_checked_too() {
    let mut bytes = image(&assemble("ud2"), &[0]);
    bytes[CODE + 3000..][..2].copy_from_slice(&assemble("syscall"));
    assert_eq!(verdict(&bytes), Err((Rule::Opcode, 3000)));
}

#[test]
fn a_rejection_names_its_rule_and_its_offset_in_the_file() {
    let rejection = verify(&image(&assemble("nop; mov [rax], eax"), &[])).unwrap_err();
    assert_eq!(
        rejection.to_string(),
        "rule Memory is broken at offset 0x1001: a memory operand is not confined to the window"
    );
}

#[test]
fn nothing_runs_off_the_end() {
    let ending = |tail: &[u8]| {
        let mut bytes = image(&[], &[]);
        bytes[TABLE - tail.len()..TABLE].copy_from_slice(tail);
        verdict(&bytes).map_err(|(rule, offset)| (rule, CODE - offset))
    };
    for source in ["hlt", "ud2", "1: jmp 1b", "jmp qword ptr fs:[RETURN]"] {
        assert_eq!(ending(&assemble(source)), Ok(()), "{source}");
    }
    assert_eq!(ending(&assemble("nop")), Err((Rule::End, 1)));
    assert_eq!(ending(&assemble("1: jz 1b")), Err((Rule::End, 2)));
    // The fill is no help when it is an operand.
    assert_eq!(ending(&[0xb0, FILL]), Err((Rule::End, 2)));
    for source in ["mov eax, gs:[ebx+0x1000]", "vpsrlq zmm0, gs:[eax+ebx+0x1001], 1"] {
        let whole = assemble(source);
        for len in 1..whole.len() {
            assert_eq!(ending(&whole[..len]), Err((Rule::Encoding, len)), "{source}");
        }
    }
}

#[test]
fn entries_lead_only_to_the_start_of_an_instruction_or_sequence() {
    let parts = [
        "mov eax, 0x050f",
        "lookup rax, eax; jmp rax",
        "index rax, eax; mov ecx, [rax*4]; add rax, rcx; jmp rax",
        "lookup r9, r9d; mov fs:[TARGET], r9",
        "mov eax, ebp; add rax, fs:[WINDOW]; mov rsp, rax",
        "mov rsi, fs:[POINTER]; mov fs:[POINTER], edi; mov rdi, fs:[POINTER]; rep movsb",
        "unless_saved 1f; save; 1: ldmxcsr [rsp]",
    ];
    for code in parts.map(assemble) {
        let end = code.len() as u32;
        assert_eq!(verdict(&image(&code, &[0, end])), Ok(()));
        for inside in 1..end {
            assert_eq!(verdict(&image(&code, &[0, inside])), Err((Rule::TableEntry, CODE + 4)));
        }
    }
}

#[test]
fn every_entry_stays_in_the_code() {
    for address in [TEXT.start, TEXT.start + 77, TEXT.end - 1] {
        let place = TABLE + 4 * (address - TEXT.start) as usize;
        let leading_to = |target: u32| {
            let mut bytes = image(&[], &[]);
            bytes[place..][..4].copy_from_slice(&target.wrapping_sub(address).to_le_bytes());
            verify(&bytes).map(drop)
        };
        // The last is a zero entry.
        for target in [CODE_START, CODE_START + PAGE - 1, address] {
            assert_eq!(leading_to(target), Ok(()));
        }
        for target in [CODE_START - 1, CODE_START + PAGE, CODE_START + (1 << 31), 0, u32::MAX] {
            assert_eq!(
                leading_to(target),
                Err(Rejection { rule: Rule::TableEntry, offset: place })
            );
        }
    }
}

#[test]
fn cases_are_checked_as_the_other_entries_are() {
    let code = assemble("mov eax, 0x050f");
    let with =
        |code_start, case| build_with_cases(TEXT, code_start, &code, [], &[None, Some(case)]);
    assert_eq!([0, 5].map(|case| verdict(&with(CODE_START, case))), [Ok(()); 2]);
    for case in [1, PAGE] {
        assert_eq!(verdict(&with(CODE_START, case)), Err((Rule::TableEntry, CODE + 4)));
    }
    // In 64 bits, an entry that leads downwards would carry into the next 4 GiB.
    let mut downwards = with(CODE_START, 0);
    downwards[TABLE..][..4].copy_from_slice(&u32::MAX.to_le_bytes());
    assert_eq!(verdict(&downwards), Err((Rule::TableEntry, CODE)));
    // The cases would share their addresses with the stock code.
    assert_eq!(verify(&with(TEXT.end, 0)).unwrap_err().rule, Rule::Header);
}
