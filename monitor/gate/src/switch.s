# The way into ring 3 and every way back. A trap looks like a return from `gate_enter`.
#
# Every vector has an interrupt stack, so no trap cares what RSP holds. That is what lets this
# code point RSP at the saved registers, and leave ring 3's RSP in place while it bounces a call.

.pushsection .bss.gate_switch, "aw", @nobits
.global gate_trap_stacks
.balign 16
gate_trap_stacks:   .skip 3 * {TRAP_STACK_SIZE}
gate_stack:         .skip 8         # RSP within `gate_enter`
gate_registers:     .skip 8         # the address of the running context's registers
gate_trap_rsp:      .skip 8         # RSP at the trap
.popsection

.pushsection .text.gate_switch, "ax"
.global gate_enter, gate_syscall, gate_vectors, gate_injection

gate_enter:
    .irp register, rbx, rbp, r12, r13, r14, r15
    push \register
    .endr
    mov [rip + gate_stack], rsp
    mov eax, {VECTORS}
    xor edx, edx
    xrstor64 [rdi]
    lea rax, [rdi + {REGISTERS}]
    mov [rip + gate_registers], rax
    push {USER_DATA}
    push [rax + {RSP}]
    push [rax + {RFLAGS}]
    push {USER_CODE}
    push [rax + {RIP}]
    mov [rip + gate_trap_rsp], rsp
    mov rsp, rax
    .irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
    pop \register
    .endr
    mov rsp, [rip + gate_trap_rsp]
    iretq

# Leaves RSP at the context's registers, with those before RIP saved.
.macro save_registers
    mov [rip + gate_trap_rsp], rsp
    mov rsp, [rip + gate_registers]
    lea rsp, [rsp + {RIP}]
    .irp register, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax
    push \register
    .endr
.endm

gate_syscall:
    cmp rax, 0xFFFF
    ja 2f
    # A Linux call: hand it to the LibOS. RIP has 40 bits, so it fits above the number.
    shl rcx, 16
    or rax, rcx
    movabs rcx, {SYSCALL_ENTRY}
    sysretq
2:  save_registers
    mov [rsp + {RIP}], rcx
    mov [rsp + {RFLAGS}], r11
    mov rax, [rip + gate_trap_rsp]
    mov [rsp + {RSP}], rax
    mov esi, {CALL}
    xor ecx, ecx
    jmp gate_leave

# The IDT sends #HV straight to `gate_injection`, so its entry here is not used.
.balign {VECTOR_SIZE}
gate_vectors:
.set vector, 0
.rept 32
    .balign {VECTOR_SIZE}
    .if vector == 1
    jmp gate_debug
    .else
    # The processor pushes an error code for 8, 10 to 14, 17, 21, 29 and 30.
    .if ((0x60227D00 >> vector) & 1) == 0
    push 0
    .endif
    .byte 0x6A, vector              # push vector
    jmp gate_exception
    .endif
    .set vector, vector + 1
.endr

# Ring 3 can defer a single-step trap into ring 0 with `mov ss`. It means nothing there.
gate_debug:
    test byte ptr [rsp + 8], 3
    jnz 2f
    iretq
2:  push 0
    push 1
    jmp gate_exception

# #HV arrives whatever IF says. In ring 0 it takes away ring 3's pages, so that ring 3 cannot run
# past the end of its slice, however late on the way there the signal came.
#
# A hostile host can nest a second #HV, which overwrites this frame for good. That ends the VM: here,
# if the frame leads back into this code, and else when `gate_exception` finds CS changed.
gate_injection:
    test byte ptr [rsp + 8], 3
    jnz 4f
    cmp qword ptr [rsp], offset gate_injection
    jb 2f
    cmp qword ptr [rsp], offset gate_exception
    jb 4f
2:  push rax
    mov rax, [rip + {idle_table}]
    test rax, rax
    jz 3f
    mov cr3, rax
3:  pop rax
    iretq
4:  push 0
    push {HV}

# The stack holds the vector, error code, RIP, CS, RFLAGS, RSP and SS.
gate_exception:
    test byte ptr [rsp + 24], 3
    jz gate_fatal
    save_registers
    mov rbx, [rip + gate_trap_rsp]
    mov rsi, [rbx]
    mov rcx, [rbx + 8]
    mov rax, [rbx + 16]
    mov [rsp + {RIP}], rax
    mov rax, [rbx + 32]
    mov [rsp + {RFLAGS}], rax
    mov rax, [rbx + 40]
    mov [rsp + {RSP}], rax
    # What was copied is ring 3's only if the frame still is.
    test byte ptr [rbx + 24], 3
    jnz gate_leave
    mov rsp, rbx

gate_fatal:
    mov rdi, [rsp]
    mov rsi, [rsp + 8]
    mov rsp, {STACK_END}
    cld
    call {fatal}

# RSP is at the context's registers, RSI holds the vector and RCX the error code.
gate_leave:
    mov eax, {VECTORS}
    xor edx, edx
    xsave64 [rsp - {REGISTERS}]
    mov rsp, [rip + gate_stack]
    push 2                          # clears DF, which the compiler assumes, and AC, which SMAP does
    popfq
    mov rax, rsi
    mov rdx, rcx
    .irp register, r15, r14, r13, r12, rbp, rbx
    pop \register
    .endr
    ret
.popsection
