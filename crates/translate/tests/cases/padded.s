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
# Another branch moves with its comparison. The padding goes after a jump if it can, and never runs.
    .p2align 4
    jmp 3f
3:  movabs rax, 1
    movabs rax, 2
    cmp rax, 1000
    jne 4f
    movabs rax, 3
    movabs rax, 4
    cmp rax, 1000
    jne 4f
4:  ud2
