SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text.boot) *(.text.first) *(.text*) }
    .bss 0x20000 : { *(.bss* .sbss*) }
    /DISCARD/ : { *(.ARM.exidx* .eh_frame .note*) }
}
