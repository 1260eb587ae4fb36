# A small function is copied as far as it leaves the stack alone, if its likely path returns.
.intel_syntax noprefix
    call small
    call [rip+exported@GOTPCREL]
    call unlikely
    call loops
    ud2
small:
    test edi, edi
    js 2f
    je 1f
    mov eax, [rdi]
1:  ret
2:  mov eax, [rsp]
    ret
.globl exported
.type exported, @function
exported:
    mov eax, edi
    ret
unlikely:
    test edi, edi
    je 1f
    push rax
    pop rcx
1:  ret
loops:
    dec edi
    jne loops
    ret
