# A table with a certain place and length is replaced by cases.
.intel_syntax noprefix
checked:
    .cfi_startproc
    lea rdx, [rip+table]
    cmp dil, 1
    ja plain
    movzx eax, dil
    movsxd rax, dword ptr [rdx+rax*4]
    add rax, rdx
    jmp rax
plain:
    ud2
reads_rcx:
    push rcx
    ud2
# This one's register is still needed at a target.
masked:
    lea rcx, [rip+table]
    and edi, 1
    movsxd rdi, dword ptr [rcx+rdi*4]
    mov esi, 1
    add rcx, rdi
    jmp rcx
# These keep their tables: the offset is used, and the check is of another register.
leaks:
    lea rdx, [rip+table]
    and edi, 1
    movsxd rax, dword ptr [rdx+rdi*4]
    mov esi, eax
    add rax, rdx
    jmp rax
unchecked:
    lea rdx, [rip+table]
    cmp ah, 1
    ja plain
    movsxd rax, dword ptr [rdx+rax*4]
    add rax, rdx
    jmp rax
# So does this one, since a branch can take the offset elsewhere.
leaves_early:
    lea rdx, [rip+table]
    and edi, 1
    movsxd rax, dword ptr [rdx+rdi*4]
    je 1f
    add rax, rdx
    jmp rax
1:  ret
    .cfi_endproc
.section .rodata
table: .long plain-table, reads_rcx-table
