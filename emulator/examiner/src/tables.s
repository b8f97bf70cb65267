# The page tables, descriptor tables and entry points, at the addresses in `layout`.

.pushsection .tables, "aw"
    .quad {image} + 0x1027 + {c_bit}
    .balign 4096, 0
    # The first gigabyte, private and then shared, and a shared one in which there is no memory.
    .quad 0xE7 + {c_bit}, 0xE7, 0x800000E7
    .balign 4096, 0
    # Ring 0 code and data, ring 3 data and code.
    .quad 0, 0x00AF9B000000FFFF, 0x00CF93000000FFFF, 0x00CFF3000000FFFF, 0x00AFFB000000FFFF
    .balign 4096, 0
    # Interrupt gates on the first IST stack, to the stubs below.
    .set vector, 0
    .rept 32
    .set stub, {entry} + 16 + 16 * vector
    .word stub & 0xFFFF, 8, 0x8E01, stub >> 16, 0, 0, 0, 0
    .set vector, vector + 1
    .endr
.popsection

.pushsection .text.entry, "ax"
.global entry
entry:
    call {main}
    .set vector, 0
    .rept 32
    .balign 16
    .if vector == 28
    jmp hv
    .else
    .if vector != 8 && vector != 13 && vector != 14 && vector != 29
    push $0
    .endif
    push $vector
    jmp exception
    .endif
    .set vector, vector + 1
    .endr

# Resumes at R15, with the vector and the error code in R14.
exception:
    pop %r14
    shl $16, %r14
    or (%rsp), %r14
    add $8, %rsp
    mov %r15, (%rsp)
    iretq

hv:
    lock incq {hv_count}(%rip)
    iretq
.popsection
