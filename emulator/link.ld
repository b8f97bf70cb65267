/* The trampoline lies in the guest's RAM until every CPU has passed it. The rest lies at the
   start of config::RESERVED. */
ENTRY(trampoline)

PHDRS {
    low PT_LOAD;
    image PT_LOAD;
}

SECTIONS {
    . = 0x8000;
    .trampoline : { KEEP(*(.trampoline)) } :low

    . = 0x100000000;
    .text : { *(.text .text.*) } :image
    .rodata : { *(.rodata .rodata.*) }
    /* Apart from the code, since QEMU slows every write to a page that it has translated. */
    .data : ALIGN(4096) { *(.data .data.* .got .got.*) }
    .bss : { *(.bss .bss.*) }
    ASSERT(. <= 0x100000000 + 31M, "the image runs into the launch file")

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .note.* .gcc_except_table*) }
}
