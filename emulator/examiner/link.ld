/* The file is the launch VMSA, and then the memory from `layout::IMAGE`. */
ENTRY(entry)

SECTIONS {
    . = 0x1FF000;
    .vmsa : { KEEP(*(.vmsa)) }
    .tables 0x200000 : { KEEP(*(.tables)) }
    .text 0x205000 : { KEEP(*(.text.entry)) *(.text .text.*) }
    .data : ALIGN(4096) { *(.rodata .rodata.* .data .data.* .got .got.* .bss .bss.*) }
    /DISCARD/ : { *(.eh_frame* .note.* .gcc_except_table*) }
}
