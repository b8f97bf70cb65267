# The program of a `Lower`: 32-bit code without paging. ESI holds the address of its control words,
# and EDI that of the page which it counts in.
.pushsection .rodata.lower, "a"
.global lower_start, lower_end
.code32
lower_start:
    inc dword ptr [edi]
    mov [esi + {SHOWN}], ebx
    mov ebp, [esi + {ORDER}]
    cmp ebp, {COUNT}
    je lower_start
    cmp ebp, {HALT}
    jne 2f
    mov dword ptr [esi + {SHOWN}], {HALT}
3:  hlt
    jmp 3b
2:  mov eax, {RUN_VMPL_REQUEST}
    cmp ebp, {LEAVE}
    je 4f
    test word ptr [edi], 0xFFFF
    jnz lower_start
    mov eax, {SEV_INFO_REQUEST}
4:  mov ecx, {MSR_GHCB}
    xor edx, edx
    wrmsr
    rep vmmcall
    jmp lower_start
lower_end:
.code64
.popsection
