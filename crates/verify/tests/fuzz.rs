//! Damaged images get a verdict, never a panic, and no outline changes it.

mod support;

use bulkhead_abi::image::{HEADER_OFFSET, Image};
use bulkhead_abi::layout::PAGE;
use bulkhead_verify::verify;
use std::collections::HashSet;
use support::{assemble, image};

const PROGRAM: &str = "
    1: push rbx; sub rsp, 24; mov [rsp+8], rdi; bt qword ptr gs:[eax], 1
    mov esi, esi; add rsi, fs:[WINDOW]; mov fs:[POINTER], edi; mov rdi, fs:[POINTER]; rep movsb
    vpcmpub k1, ymm16, gs:[eax+32], 1; kmovd eax, k1; vpsrlq zmm0, [rsp+64], 1; fld1; jz 1b
    lea eax, [rbp-8]; add rax, fs:[WINDOW]; mov rsp, rax; mov rax, fs:[CANARY]
    lookup rbx, ebx; mov fs:[TARGET], rbx; pop rcx; lookup rcx, ecx; jmp rcx
    index r9, r9d; mov edx, [r9*4]; add r9, rdx; jmp r9";

#[test]
fn damaged_images_never_panic() {
    let code = assemble(PROGRAM);
    let page = PAGE as usize;
    let mut whole = image(&code, &[0, 1]);
    whole.copy_within(page..page + code.len(), 2 * page - code.len());
    verify(&whole).unwrap();

    let header = HEADER_OFFSET..HEADER_OFFSET + 28;
    let start = page..page + code.len();
    let end = 2 * page - 20..2 * page;
    let table = 2 * page..2 * page + 16;
    let places = [header, start.clone(), start.clone(), start, end, table];
    let mut random = bulkhead_seeded::random(0);
    let mut rules = HashSet::new();
    let mut accepted = 0;
    for _ in 0..bulkhead_seeded::rounds(20_000) {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..4) {
            let place = random.choice(&places).unwrap();
            let at = random.usize(place.clone());
            match random.u8(..3) {
                0 => bytes[at] ^= 1 << random.u8(..8),
                1 => bytes[at] = random.u8(..),
                _ => random.fill(&mut bytes[at..][..8]),
            }
        }
        let verdict = verify(&bytes).map(drop);
        if let Some(Image { header, .. }) = Image::parse(&bytes) {
            let outline: Vec<u8> = (0..200).map(|_| random.u8(..3)).collect();
            let end = header.origins_bytes().end;
            assert_eq!(verify(&[&bytes[..end], &outline].concat()).map(drop), verdict);
        }
        match verdict {
            Ok(()) => accepted += 1,
            Err(rejection) => {
                assert!(rejection.offset < bytes.len());
                rules.insert(rejection.rule);
            }
        }
    }
    println!("{accepted} accepted, {} rules broken", rules.len());
    assert!(accepted > 0 && rules.len() >= 17);
}
