# Every operand lands in the window, and no address shows the window's base.
.intel_syntax noprefix
    mov rax, [rdi+rsi*8-16]
    lock add dword ptr [rip+value], 1
    lea rdx, [rip+value]
    movabs eax, [0x12345678]
    mov [rsp+8], rax
    mov [rsp+rcx], rax
    mov [rsp+0x10000], rax
    vmovdqu8 zmm16{k1}, [rdi+128]
    mov rax, fs:[0]
    sub rdx, fs:[0x28]
    cmp fs:[0x28], rdx
    mov fs:[0x28], rdx
    mov eax, fs:[rax]
    mov ah, fs:[rdi+rsi*2]
    rep movsb
    cmp eax, edx
    rep stosq
    sete al
    ud2
.section .rodata
value: .long 0
