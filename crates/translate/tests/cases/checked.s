# With `check_pointers`, an address that comes from registers is checked first.
.intel_syntax noprefix
    cmp eax, 1
    adc eax, [rcx+rdx*4-8]
    mov eax, [rsp+rcx*8]
    jmp [rax*8+0x1000]
    rep movsb
# These take no pointer, or do not follow it.
    mov eax, [rsp+8]
    mov eax, [rip+0x10]
    mov eax, [ebx]
    mov eax, fs:[rbx]
    lea rax, [rbx+8]
    prefetcht0 [rbx]
    ud2
