# The switch between the LibOS and the program. To the LibOS, the program is a function that
# returns at each system call or event. The offsets are those of `Registers`.
.pushsection .bss.pal_switch, "aw", @nobits
.balign 8
pal_context: .zero 8                # the running program's context; 0 while the LibOS runs
pal_stack: .zero 8                  # the LibOS's stack pointer meanwhile
pal_target: .zero 8                 # where the program goes on
.popsection

.macro pal_each_register action
    .set pal_offset, 0
    .irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
        .ifnc \register, r11
            \action \register
        .endif
        .set pal_offset, pal_offset + 8
    .endr
.endm
.macro pal_load register
    mov \register, [r11 + pal_offset]
.endm
.macro pal_store register
    mov [r11 + pal_offset], \register
.endm

.pushsection .text.pal_switch, "ax"
.global pal_run, pal_on_syscall, pal_on_event

pal_run:
    .irp register, rbx, rbp, r12, r13, r14, r15
        push \register
    .endr
    mov [rip + pal_stack], rsp
    mov [rip + pal_context], rdi
    mov r11, rdi
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        movaps xmm\n, [r11 + {xmm} + 16 * \n]
    .endr
    # Not by `iretq`: it is slow, and QEMU 7.2 makes it fault in ring 3 when SMAP is on. Nothing
    # preempts this code, so one slot for the address serves every thread.
    mov rax, [r11 + 15 * 8]         # rip
    mov [rip + pal_target], rax
    push qword ptr [r11 + 16 * 8]   # rflags
    pal_each_register pal_load
    popfq
    mov rsp, [r11 + 17 * 8]
    mov r11, [r11 + 10 * 8]
    jmp qword ptr [rip + pal_target]

pal_on_syscall:
    mov r11, [rip + pal_context]
    pal_each_register pal_store
    mov [r11 + 17 * 8], rsp
    mov rsp, [rip + pal_stack]
    pushfq
    pop qword ptr [r11 + 16 * 8]
    push 0x202                      # the program may have set DF, AC or NT
    popfq
    xor eax, eax
    jmp 2f

pal_on_event:
    mov rsp, [rip + pal_stack]
    mov r11, [rip + pal_context]
    mov eax, 1
    test r11, r11
    jnz 2f
    lea rsp, [rip + pal_stack_top]
    call {fault}

    # The LibOS uses SSE but not AVX or x87, so the rest of the vector state stays in place.
2:  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        movaps [r11 + {xmm} + 16 * \n], xmm\n
    .endr
    mov qword ptr [rip + pal_context], 0
    .irp register, r15, r14, r13, r12, rbp, rbx
        pop \register
    .endr
    ret
.popsection
