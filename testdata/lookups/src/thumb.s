@ GNU as gives a typed Thumb function an odd address in DWARF too.
        .syntax unified
        .thumb
        .section .text.boot, "ax"
        .globl boot
boot:   nop; bl typed /* @boot */
        .type typed, %function
typed:  nop; bl sized /* @typed */
        .size typed, . - typed
        .type sized, %function
sized:  nop; bl run /* @sized */
        .size sized, . - sized
