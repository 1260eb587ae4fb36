// The host's frame, at fs:[HOST_STACK], while translated code runs.
.set FRAME_CPU, 0
.set FRAME_VECTORS, 8
.set FRAME_MXCSR, 12
.set FRAME_X87_CONTROL, 16
.set FRAME_SCRATCH, 20
.set FRAME_SIZE, 24

// Applies `operation` to each general register but rax, rsp and r11, with its place in `Registers`.
.macro each_register operation
    \operation rcx, 1
    \operation rdx, 2
    \operation rbx, 3
    \operation rbp, 5
    \operation rsi, 6
    \operation rdi, 7
    .irp n, 8, 9, 10, 12, 13, 14, 15
    \operation r\n, \n
    .endr
.endm
.macro load_register name, index
    mov \name, [r11 + 8 * \index]
.endm
.macro store_register name, index
    mov [r11 + 8 * \index], \name
.endm

// Moves to the host's stack and stores the library's registers, leaving the flags alone.
// The library's r11 is dead. Afterwards r11 is the `Cpu`.
.macro store_registers
    mov r11, rsp
    mov rsp, fs:[{HOST_STACK}]
    push r11
    mov r11, [rsp + 8 + FRAME_CPU]
    pop qword ptr [r11 + {RSP}]
    mov [r11 + {RAX}], rax
    each_register store_register
.endm

.irp name, enter, leave_syscall, leave_callback, leave_return, leave_interrupted, switch_end
.globl bulkhead_\name
.hidden bulkhead_\name
.endr

// From: `switch::enter`. rdi: the `Cpu`. rsi: a verified entry. edx: `Vectors`.
// Checked: GS and the slots describe the window.
.type bulkhead_enter, @function
.p2align 5
bulkhead_enter:
    .irp name, rbx, rbp, r12, r13, r14, r15
    push \name
    .endr
    sub rsp, FRAME_SIZE
    mov [rsp + FRAME_CPU], rdi
    mov [rsp + FRAME_VECTORS], edx
    stmxcsr [rsp + FRAME_MXCSR]
    fnstcw [rsp + FRAME_X87_CONTROL]
    mov r11, rdi
    mov fs:[{TARGET}], rsi
    // From here on, a signal handler can send this thread to `bulkhead_leave_interrupted`.
    // One that came earlier has left word instead.
    mov fs:[{HOST_STACK}], rsp
    cmp qword ptr fs:[{INTERRUPT}], 0
    jne bulkhead_leave_interrupted
    mov r8d, [r11 + {RSP}]
    add r8, fs:[{WINDOW}]
    cmp byte ptr [r11 + {HAS_SAVED_STATE}], 0
    jne .Lrestore_state

    // Nothing of the host's may stay in a register. The MMX registers are the x87's.
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    pxor mm\n, mm\n
    .endr
    emms
    cmp edx, {AVX}
    jb .Lclear_sse
    je .Lclear_avx
    .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    vpxord xmm\n, xmm\n, xmm\n
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    kxorw k\n, k\n, k\n
    .endr
.Lclear_avx:
    vzeroupper
.Lclear_sse:
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movq xmm\n, qword ptr [r11 + {FLOATS} + 8 * \n]
    .endr
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    pxor xmm\n, xmm\n
    .endr
    xor eax, eax

// r11: the `Cpu`. r8: a stack pointer inside the window. The flags are the library's.
.Lload_registers:
    mov rsp, r8
    mov rax, [r11 + {RAX}]
    each_register load_register
    mov r11, [r11 + 8 * 11]
    jmp qword ptr fs:[{TARGET}]

// Going on after a system call, with the state that `bulkhead_leave_syscall` saved.
.Lrestore_state:
    mov byte ptr [r11 + {HAS_SAVED_STATE}], 0
    mov eax, {SAVED_COMPONENTS}
    xor edx, edx
    xrstor64 [r11 + {SAVED}]
    mov eax, [r11 + {FLAGS}]
    and eax, {LIBRARY_FLAGS}
    push rax
    popfq
    jmp .Lload_registers

// From: translated code. Nothing is checked, and every register is the library's.
bulkhead_leave_syscall:
    store_registers
    pushfq
    pop qword ptr [r11 + {FLAGS}]
    // `xsave` fills only part of the header, and `xrstor` wants the rest to be zero.
    xor edx, edx
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    mov [r11 + {SAVED} + 512 + 8 * \n], rdx
    .endr
    mov eax, {SAVED_COMPONENTS}
    xsave64 [r11 + {SAVED}]
    mov byte ptr [r11 + {HAS_SAVED_STATE}], 1
    mov ecx, {SYSCALL}
    jmp .Lleave

// From: translated code. r11d: a callback's number, unchecked.
bulkhead_leave_callback:
    mov eax, r11d
    store_registers
    mov ecx, {CALLBACK}
    jmp .Lleave

// From: above, or a signal handler that interrupted translated code or this file.
bulkhead_leave_interrupted:
    mov rsp, fs:[{HOST_STACK}]
    mov ecx, {INTERRUPTED}
    jmp .Lleave

// From: translated code. rax, xmm0: the result, unchecked.
bulkhead_leave_return:
    mov rsp, fs:[{HOST_STACK}]
    mov r11, [rsp + FRAME_CPU]
    mov [r11 + {RAX}], rax
    movq qword ptr [r11 + {FLOATS}], xmm0
    mov ecx, {RETURN}

// rsp: the host's frame. ecx: the `Exit`. The direction flag and the floating-point state are
// still the library's. It has no way to set the alignment or trap flag.
.Lleave:
    cld
    stmxcsr [rsp + FRAME_SCRATCH]
    mov eax, [rsp + FRAME_SCRATCH]
    cmp eax, [rsp + FRAME_MXCSR]
    jne .Lrestore_mxcsr
.Lcheck_x87:
    // A pending exception (bit 7) would be raised in the host, by `emms` first of all.
    fnstsw ax
    test al, al
    js .Lrestore_x87
    fnstcw [rsp + FRAME_SCRATCH]
    movzx eax, word ptr [rsp + FRAME_SCRATCH]
    cmp ax, [rsp + FRAME_X87_CONTROL]
    jne .Lrestore_x87
    emms
.Lreturn:
    cmp dword ptr [rsp + FRAME_VECTORS], {AVX}
    jb .Lupper_halves_clean
    vzeroupper
.Lupper_halves_clean:
    mov qword ptr fs:[{HOST_STACK}], 0
    mov eax, ecx
    add rsp, FRAME_SIZE
    .irp name, r15, r14, r13, r12, rbp, rbx
    pop \name
    .endr
    ret
.Lrestore_mxcsr:
    ldmxcsr [rsp + FRAME_MXCSR]
    jmp .Lcheck_x87
.Lrestore_x87:
    fninit
    fldcw [rsp + FRAME_X87_CONTROL]
    jmp .Lreturn
bulkhead_switch_end:
.size bulkhead_enter, . - bulkhead_enter
