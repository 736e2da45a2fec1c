SECTIONS {
    .text 0x1000 : { resident.o(.text) }
    OVERLAY 0x8000 : AT(0x2000) {
        .ov1 { radio.o(.text) }
        .ov2 { motor.o(.text) }
        .ov3 { *(.lamp) }
        .ov4 { *(.horn) }
    }
    .bss 0x9000 : { *(.bss) }
    /DISCARD/ : { *(.ARM.exidx* .eh_frame .note*) }
}
