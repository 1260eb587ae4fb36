# A tight loop is aligned, unless that would put a branch on a 32-byte boundary.
.intel_syntax noprefix
    xor eax, eax
    .p2align 4
1:  movabs rax, 1
    add rax, rdx
    dec ecx
    jne 1b
    .p2align 4
2:  dec ecx
    jne 2b
    ud2
