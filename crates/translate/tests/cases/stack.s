# Steps wait for a probe, other writes are confined, and reads are truncated.
.intel_syntax noprefix
    mov rbp, rsp
    sub rsp, 40
    mov [rsp+8], rdi
    and rsp, -32
    sub rsp, 0x20000
    sub rsp, rax
    lea rdi, [rsp+8]
    lea rsi, [rsp+rsi+8]
    push rsp
    cmp rsp, rdi
    lea rsp, [rbp-16]
    lea rsp, [rsp+8]
    jne 1f
    enter 16, 0
1:  leave
    ud2
