# The first instructions of the VM. The launch VMSA is in 64-bit mode already, but its page tables
# cannot hold the C-bit, whose position depends on the processor. That is enough to run, because
# fetches and page table walks are always private (APM 2, 15.34.5), but not to touch any data.
#
# So the boot tables map the monitor once more for each position N, N GiB further up and with bit N
# set. Through the window that the host names, this code completes the real tables, in which the
# packer left every entry not present. If the host lied, the writes go to shared memory, the real
# tables map nothing, and the VM ends in a triple fault.
.pushsection .text.entry, "ax"
.global firmware_entry
firmware_entry:
    mov ecx, {MSR_GHCB}
    mov eax, {SEV_INFO_REQUEST}
    xor edx, edx
    wrmsr
    rep vmmcall
    rdmsr
    shl rdx, 32
    lea r10, [rdx + rax]            # the whole answer, for `start`
    shr eax, 24                     # the position
    cmp eax, {C_BITS_START}
    jb 4f
    cmp eax, {C_BITS_END}
    jae 4f
    xor edi, edi
    bts rdi, rax                    # the C-bit, which is also the first argument of `start`

    shl rax, 30
    movabs r8, {PAGE_TABLES}
    lea rsi, [r8 + rax]
    lea r9, [rsi + {PAGE_TABLES_SIZE}]
2:  mov rax, [rsi]
    test rax, rax
    jz 3f
    btr rax, {ENTRY_SHARED_BIT}
    lea rdx, [rax + rdi]
    cmovnc rax, rdx
    or rax, 1                       # present
    mov [rsi], rax
3:  add rsi, 8
    cmp rsi, r9
    jb 2b

    or r8, rdi
    mov cr3, r8
    movabs rsp, {STACK_END}
    mov rsi, r10
    call {start}
4:  mov eax, {UNUSABLE}
    xor edx, edx
    wrmsr
    rep vmmcall
    jmp 4b
.popsection
