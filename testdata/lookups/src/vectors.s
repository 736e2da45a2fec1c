@ A vector table without a symbol, and a function without debug data.
        .syntax unified
        .thumb
        .section .vectors, "a"
        .word 0x20001000, boot, boot, boot
        .section .text.boot, "ax"
        .globl boot
        .type boot, %function
boot:   nop
        bl run
        .size boot, . - boot
