# A caller keeps r11 across a function only if no unseen code can have had it last.
# Each function begins with a use of the stack, so that none is copied.
.intel_syntax noprefix
    call spoils
    push r11
    call restores
    push r11
    call aborts
    push r11
    ud2
spoils:
    cmp edi, [rsp]
    je 1f
    call [rbx]
    inc eax
1:  ret
restores:
    push r11
    call [rbx]
    pop r11
    ret
aborts:
    cmp edi, [rsp]
    je 1f
    call [rbx]
1:  ret
