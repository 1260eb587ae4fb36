// The host's frame, at fs:[HOST_STACK], while translated code runs.
.set FRAME_X87_CONTROL, 0
.set FRAME_SCRATCH, 4
.set FRAME_CPU, 8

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

// r10: a verified entry. r11: the `Cpu`. The caller has given up every register but rbx and rbp.
.macro build_frame
    push rbx
    push rbp
    push r11
    sub rsp, FRAME_CPU
    fnstcw [rsp + FRAME_X87_CONTROL]
    mov fs:[{TARGET}], r10
    // From here on, a signal handler can send this thread to `bulkhead_leave_interrupted`.
    // One that came earlier has left word instead.
    mov fs:[{HOST_STACK}], rsp
    cmp qword ptr fs:[{INTERRUPT}], 0
    jne bulkhead_leave_interrupted
.endm

// Nothing of the host's may stay in a register. This leaves only the low 128 bits of xmm0 to xmm7.
.macro clear_vectors
    // The MMX registers are the x87's.
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    pxor mm\n, mm\n
    .endr
    emms
    cmp dword ptr fs:[{VECTORS}], {AVX}
    jb 3f
    je 2f
    .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    vpxord xmm\n, xmm\n, xmm\n
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    kxorw k\n, k\n, k\n
    .endr
2:  vzeroupper
3:
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    xorps xmm\n, xmm\n
    .endr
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

.irp name, call_in, enter, leave_syscall, leave_callback, leave_return, leave_interrupted, x87_check, switch_end
.globl bulkhead_\name
.hidden bulkhead_\name
.endr

// From: `switch::call`. As for `build_frame`, with six arguments in their registers and the
// library's stack pointer in eax. Checked: GS and the slots describe the window.
.type bulkhead_call_in, @function
.p2align 5
bulkhead_call_in:
    build_frame
    clear_vectors
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    xorps xmm\n, xmm\n
    .endr
    mov eax, eax
    add rax, fs:[{WINDOW}]
    mov rsp, rax
    .irp name, eax, ebx, ebp, r10d, r11d, r12d, r13d, r14d, r15d
    xor \name, \name
    .endr
    jmp qword ptr fs:[{TARGET}]

// From: `switch::enter`. As for `build_frame`. Checked: GS and the slots describe the window.
.p2align 5
bulkhead_enter:
    build_frame
    mov r8d, [r11 + {RSP}]
    add r8, fs:[{WINDOW}]
    cmp byte ptr [r11 + {HAS_SAVED_STATE}], 0
    jne .Lrestore_state
    clear_vectors
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movq xmm\n, qword ptr [r11 + {FLOATS} + 8 * \n]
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
    stmxcsr fs:[{SAVED_MXCSR}]
    mov byte ptr fs:[{HAS_SAVED_MXCSR}], 1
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
    fninit
    fldcw [rsp + FRAME_X87_CONTROL]
    jmp .Lleave

// From: translated code. rax, xmm0: the result, unchecked. They stay as they are.
.p2align 5
bulkhead_leave_return:
    mov rsp, fs:[{HOST_STACK}]
    mov ecx, {RETURN}

// rsp: the host's frame. ecx: the `Exit`. The direction flag and the floating-point state are
// still the library's. It has no way to set the alignment or trap flag.
.Lleave:
    cld
    // Reading MXCSR is slow, so verified code saves it before it changes it.
    cmp byte ptr fs:[{HAS_SAVED_MXCSR}], 0
    jne .Lrestore_mxcsr
.Lcheck_x87:
    fnstcw [rsp + FRAME_SCRATCH]
    movzx edx, word ptr [rsp + FRAME_SCRATCH]
    cmp dx, [rsp + FRAME_X87_CONTROL]
    jne .Lrestore_x87
// Reading the x87 status is slow too. If the library left an exception pending, this raises it,
// and the signal handler takes that for the library's fault.
bulkhead_x87_check:
    emms
.Lreturn:
    cmp dword ptr fs:[{VECTORS}], {AVX}
    jb .Lupper_halves_clean
    vzeroupper
.Lupper_halves_clean:
    mov qword ptr fs:[{HOST_STACK}], 0
    add rsp, FRAME_CPU + 8
    pop rbp
    pop rbx
    ret
.Lrestore_mxcsr:
    ldmxcsr fs:[{SAVED_MXCSR}]
    mov byte ptr fs:[{HAS_SAVED_MXCSR}], 0
    jmp .Lcheck_x87
.Lrestore_x87:
    fninit
    fldcw [rsp + FRAME_X87_CONTROL]
    jmp .Lreturn
bulkhead_switch_end:
.size bulkhead_call_in, . - bulkhead_call_in
