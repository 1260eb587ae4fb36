# A program that is not position-independent pushes its return addresses as constants.
.intel_syntax noprefix
    mov eax, [value+rdi*4]
    call leaf
    call rax
leaf:
    ret
.section .rodata
value: .long 0
