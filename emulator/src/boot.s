# Takes a CPU from real mode to `start`, and holds the tables that the emulator runs on.

.macro gigabyte_pages count
    .set page, 0
    .rept \count
    .quad page << 30 | 0xE3
    .set page, page + 1
    .endr
.endm

.macro descriptors
    .quad 0, 0x00AF9B000000FFFF, 0x00CF93000000FFFF
.endm

# The BIOS jumps here, and the other CPUs start here.
.pushsection .trampoline, "awx"
.global trampoline, trampoline_end
.code16
trampoline:
    cli
    xor %ax, %ax
    mov %ax, %ds
    lgdtl low_gdtr
    mov $0x40620, %eax              # PAE, OSFXSR, OSXMMEXCPT and OSXSAVE
    mov %eax, %cr4
    mov $low_pml4, %eax
    mov %eax, %cr3
    mov $0xC0000080, %ecx
    mov $0x1900, %eax               # LME, NXE and SVME
    xor %edx, %edx
    wrmsr
    mov $0x80010033, %eax
    mov %eax, %cr0
    ljmpl $8, $1f
.code64
1:  movabs $high_start, %rax
    jmp *%rax

.balign 8
low_gdt:
    descriptors
low_gdtr:
    .word 23
    .long low_gdt
.balign 4096
low_pml4:
    .quad low_pdpt + 0x23
    .fill 511, 8, 0
low_pdpt:
    gigabyte_pages 512
trampoline_end:
.popsection

.pushsection .text.boot, "ax"
high_start:
    clgi
    lea pml4(%rip), %rax
    mov %rax, %cr3
    lgdt gdtr(%rip)
    mov $16, %eax
    mov %eax, %ss
    mov %eax, %ds
    mov %eax, %es
    mov $7, %eax                    # XCR0: x87, SSE and AVX
    xor %ecx, %ecx
    xor %edx, %edx
    xsetbv
    mov $1, %eax
    cpuid
    shr $24, %ebx                   # QEMU's number for the CPU
    lea 1(%rbx), %eax
    imul ${stack_size}, %rax
    lea stacks(%rip), %rsp
    add %rax, %rsp
    mov %ebx, %edi
    call {start}

# Sleeps until an NMI. One that is already pending arrives between the first two instructions.
.global wait_for_nmi, nmi_handler
wait_for_nmi:
    stgi
halt:
    hlt
    clgi
    ret

nmi_handler:
    push %rax
    lea halt(%rip), %rax
    cmp %rax, 8(%rsp)
    jne 1f
    incq 8(%rsp)
1:  pop %rax
    iretq
.popsection

.pushsection .data.boot, "aw"
.balign 4096
pml4:
    .quad pdpts + 0x23, pdpts + 0x1023
    .fill 510, 8, 0
pdpts:
    gigabyte_pages 1024
gdt:
    descriptors
gdtr:
    .word 23
    .quad gdt
.popsection

.pushsection .bss.boot, "aw", @nobits
.balign 4096
stacks:
    .skip {stack_size} * {stacks}
.popsection
