# A lookup uses a dead register, and spills only if a caller needs them all.
.intel_syntax noprefix
    call leaf
    call [rip+other@GOTPCREL]
    call stub
    call [rsp+8]
    call r11
    mov r11d, 1
    call keeps_r11
    add eax, r11d
    call returns_carry
    adc eax, 0
    syscall
    ret 8
leaf:
    cmp eax, [rsp]
    rep ret
keeps_r11:
    cmp eax, [rsp]
    ret
returns_carry:
    cmp eax, [rsp]
    stc
    ret
stub:
    endbr64
    jmp [rip+other@GOTPCREL]
    lea rcx, [rip+resolver]
resolver:
    mov rax, [rax+8]
    ret
