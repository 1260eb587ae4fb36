# A jump keeps what its possible targets need: r11 here, and then the flags.
.intel_syntax noprefix
switch:
    .cfi_startproc
    lea rdx, [rip+table]
    movsxd rax, dword ptr [rdx+rdi*4]
    add rax, rdx
    jmp rax
first:
    mov eax, r11d
second:
    ud2
    .cfi_endproc
tail_call:
    .cfi_startproc
    jmp [rdi+8]
    .cfi_endproc
computed:
    .cfi_startproc
    lea rax, [rip+1f]
    add rax, rdi
    cmp esi, 1
    jmp rax
1:  sete al
    ud2
    .cfi_endproc
threaded:
    .cfi_startproc
    test edi, edi
    je cold
    jmp [rsi+rdi*8]
    .cfi_endproc
cold:
    .cfi_startproc
    mov eax, r11d
label:
    mov eax, r11d
    ud2
    .cfi_endproc
.section .rodata
table: .long first-table, second-table
    .quad label
