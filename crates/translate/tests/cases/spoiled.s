# A caller keeps r11 across a function only if no unseen code can have had it last.
.intel_syntax noprefix
    call spoils
    push r11
    call restores
    push r11
    call aborts
    push r11
    ud2
spoils:
    test edi, edi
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
    test edi, edi
    je 1f
    call [rbx]
1:  ret
