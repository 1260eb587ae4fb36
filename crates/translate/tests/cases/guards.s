# A call through the GOT to the file's own function goes to a guard, which nothing falls into.
.intel_syntax noprefix
    call [rip+own@GOTPCREL]
    call [rip+other@GOTPCREL]
    jmp [rip+own@GOTPCREL]
    xor eax, eax
.globl own
.type own, @function
own:
    cmp eax, [rsp]
    ret
