# Ring 3's program. It takes each way into the gate, and checks after each that its registers are as
# it left them. Then it sleeps for 0 ns, or for 1 ns if one was not. When it wakes, it spins.
.macro each_register do
    .set value, 0x5EC2E700
    .irp register, rbx, rdx, rsi, rdi, rbp, r8, r9, r10, r12, r13, r14, r15, rsp
    .set value, value + 1
    \do \register, value
    .endr
.endm
.macro fill register, value
    mov \register, \value
.endm
.macro compare register, value
    cmp \register, \value
    jne 9f
.endm
# Runs an instruction that the gate cannot resolve, and checks the event that tells of it.
.macro exception vector, instruction:vararg
    each_register fill
    lea rax, [rip + 2f]
    movq xmm0, rax
    \instruction
    jmp 9f
2:  cmp rax, \vector
    jne 9f
    each_register compare
.endm
.macro single_step
    movabs rcx, {EVENT_ADDRESS} + 4096
    xchg rsp, rcx
    push 0x100                      # TF
    popfq
    xchg rsp, rcx
.endm

.pushsection .rodata.trustlet, "a"
.global trustlet_start, trustlet_end
.balign 16
trustlet_start:
    jmp 3f
.org trustlet_start + {SYSCALL_ENTRY}
    shr rax, 16
    jmp rax
.org trustlet_start + {EVENT_ENTRY}
    movabs rcx, {EVENT_REGISTERS}
    .set slot, 0
    .irp register, rax, rbx, r11, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15, r11, r11, rsp
    mov \register, [rcx + slot]
    .set slot, slot + 8
    .endr
    movabs rax, [{EVENT_ADDRESS}]
    movq rcx, xmm0
    jmp rcx

3:  each_register fill
    xor eax, eax                    # a Linux call, which is bounced
    syscall
    each_register compare
    mov eax, 0x10000                # a PAL call, which is refused
    syscall
    each_register compare
    mov eax, 0x5EC2E7FF             # a page fault, which is served
    mov ecx, eax
    mov r11d, eax
    movabs [{EVENT_ADDRESS}], rax
    each_register compare
    .irp register, rax, rcx, r11
    compare \register, 0x5EC2E7FF
    .endr
    xor ecx, ecx
    exception 0, div ecx
    exception 1, single_step
    exception 3, int3
    exception 6, ud2
    exception 13, cli
    exception 14, mov [0], eax
    xor eax, eax                    # a #VC, which is served
    cpuid
    test eax, eax
    jz 9f
    xor edi, edi
    jmp 4f
9:  mov edi, 1
4:  movabs rax, {SLEEP}
    syscall
5:  jmp 5b
trustlet_end:
.popsection
