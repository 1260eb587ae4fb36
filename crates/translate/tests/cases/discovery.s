# Data among the code, a jump past a prefix, loops, what traps, and code that begins with a zero.
.intel_syntax noprefix
.type entry, @function
entry:
    endbr64
    je 1f
    lock
1:  cmpxchg [rdi], edx
    jmp 2f
    .byte 0x48, 0xb8
2:  nop
    .fill 3, 1, 0x90
3:  dec ecx
    jne 3b
    jrcxz 3b
    jb entry-0x100
    rdsspq rax
    xrstor [rdi]
    wrgsbase rax
    mov eax, gs:[0]
    int 0x80
    movabs rax, offset entry
    ud2
    add cl, ch
    ud2
