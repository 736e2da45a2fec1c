# A label and a function without a size, inside a function that has one.
        .globl outer
        .type outer, @function
outer:  nop
label:  nop
        .type entry, @function
entry:  nop
        ret
        .size outer, . - outer
