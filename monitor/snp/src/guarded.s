# Leaf functions that leave the stack alone, so a fault in any of them can resume at the last.
# Each returns 0 for success, an instruction's failure code, or one of the two codes below.
.pushsection .text.wallet_snp_guarded, "ax"
.global wallet_snp_guarded_start, wallet_snp_guarded_fault
.global wallet_snp_pvalidate, wallet_snp_rmpadjust, wallet_snp_copy, wallet_snp_zero

wallet_snp_guarded_start:

wallet_snp_pvalidate:               # address, size, validate
    mov rax, rdi
    mov ecx, esi
    pvalidate
    setc cl
    test eax, eax                   # CF means something only on success
    jnz 2f
    test cl, cl
    jz 2f
    mov eax, {UNCHANGED}
2:  ret

wallet_snp_rmpadjust:               # address, size, attributes
    mov rax, rdi
    mov ecx, esi
    rmpadjust
    ret

wallet_snp_copy:                    # to, from, length
    mov rcx, rdx
    shr rcx, 3
    rep movsq
    mov ecx, edx
    and ecx, 7
    rep movsb
    xor eax, eax
    ret

wallet_snp_zero:                    # address, length: one or more whole pages
    xorps xmm0, xmm0
    add rsi, rdi
2:  .irp line, 0, 64, 128, 192, 256, 320, 384, 448
    movaps [rdi + \line], xmm0
    movaps [rdi + \line + 16], xmm0
    movaps [rdi + \line + 32], xmm0
    movaps [rdi + \line + 48], xmm0
    .endr
    add rdi, 512
    cmp rdi, rsi
    jb 2b
    xor eax, eax
    ret

wallet_snp_guarded_fault:
    mov eax, {FAULT}
    ret
.popsection
