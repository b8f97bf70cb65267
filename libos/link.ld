/* Code, constants and data, each on pages of its own, from the PAL's START_ENTRY. */
ENTRY(pal_start)

PHDRS {
    text PT_LOAD FLAGS(5);
    rodata PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    . = 1 << 39;
    .text : { KEEP(*(.pal.entries)) *(.text .text.*) } :text
    . = ALIGN(4096);
    .rodata : { *(.rodata .rodata.*) *(.data.rel.ro .data.rel.ro.*) } :rodata
    .got : { *(.got .got.*) } :rodata
    /* Unmapped, so that the stack faults when it overflows. */
    . = ALIGN(4096) + 4096;
    /* The top of the stack shares a page with the data: a request then dirties one, not two. */
    .data : { . += 256K - 2K; pal_stack_top = .; *(.data .data.*) *(.bss .bss.*) } :data
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .comment .note.*) }
}
