# Instructions that no prefix can confine.
.intel_syntax noprefix
    xlatb
    lock bts [rdi], esi
    setc al
    vpgatherqq xmm0, [rdi+xmm1*8], xmm2
    popfq
    ud2
