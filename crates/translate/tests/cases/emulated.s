# Instructions that no prefix can confine.
.intel_syntax noprefix
    xlatb
    lock bts [rdi], esi
    setc al
    vpgatherqq xmm0, [rdi+xmm1*8], xmm2
    popfq
    ldmxcsr [rax]
    setc al
    fxrstor [rsp+64]
    vcvtusi2sd xmm0, xmm0, rcx
    .irp modrm, 0x10, 0x18, 0x20, 0x28, 0x30, 0x38
    .byte 0x0f, 0x0d, \modrm
    .endr
    ud2
