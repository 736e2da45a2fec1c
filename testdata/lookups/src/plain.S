/* No symbol has a type. */
        .globl _start
_start: nop; nop; ret /* @_start */
sized:  nop; nop; ret /* @sized */
        .size sized, . - sized
last:   nop; ret /* @last */
