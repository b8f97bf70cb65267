# The entry of each exception, 16 bytes apart. All but #HV build a `Frame` and call the handler.
.pushsection .text.exceptions, "ax"
.global firmware_vectors
.balign 16
firmware_vectors:
.set vector, 0
.rept 32
    .balign 16
    .if vector == {VECTOR_HV}
        # The monitor takes no interrupts, so it ignores the host's signal. A second #HV before
        # this instruction makes it return to itself for ever, which harms only availability.
        iretq
    .else
        .if ({WITH_ERROR_CODE} >> vector) & 1 == 0
            push 0
        .endif
        .byte 0x6A, vector          # push vector
        jmp 2f
    .endif
    .set vector, vector + 1
.endr

2:  .irp register, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push \register
    .endr
    mov rdi, rsp
    push [rsp + 12 * 8]             # a frame that leads a backtrace to the interrupted code
    push rbp
    mov rbp, rsp
    sub rsp, 512 + 8
    fxsave64 [rsp]
    cld
    call {handle}
    fxrstor64 [rsp]
    leave
    add rsp, 8
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rbx, rax
    pop \register
    .endr
    add rsp, 16
    iretq
.popsection
