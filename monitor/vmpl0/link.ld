/* The address is the start of `layout::IMAGE`. The packer maps each segment by its flags. */
ENTRY(firmware_entry)

PHDRS {
    text PT_LOAD FLAGS(5);
    rodata PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    . = 0x8000200000;
    /* The entry goes first, so that every build has the same launch VMSA. SHA-384's loop follows,
       to lie in one page. Across two, QEMU takes its global lock for each block, and two vCPUs hash
       no quicker than one. */
    .text : {
        *(.text.entry)
        . = ALIGN(4096);
        *(.text.*sha512*x86_avx2*)
        *(.text .text.*)
    } :text
    . = ALIGN(4096);
    .rodata : { *(.rodata .rodata.*) } :rodata
    .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) } :rodata
    .got : { *(.got .got.*) } :rodata
    . = ALIGN(4096);
    .data : { *(.data .data.*) } :data
    .bss : { *(.bss .bss.*) } :data
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table .gcc_except_table.* .note.*) }
}
