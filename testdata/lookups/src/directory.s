# Directory 0 of the line table is not the unit's DW_AT_comp_dir, and the inlined call has no
# DW_AT_call_file, as Zig writes it.
        .file 0 "/built/here" "directory.s"
        .globl _start
        .type _start, @function
_start: .loc 0 3
        nop
        .loc 0 7
        ret
        .size _start, 2

        .section .debug_abbrev, "", @progbits
        # compile_unit: stmt_list, low_pc, high_pc, name, comp_dir
        .byte 1, 0x11, 1, 0x10,0x17, 0x11,1, 0x12,0x0b, 3,8, 0x1b,8, 0,0
        # subprogram: low_pc, high_pc, name
        .byte 2, 0x2e, 1, 0x11,1, 0x12,0x0b, 3,8, 0,0
        # inlined_subroutine: low_pc, high_pc, name, call_line
        .byte 3, 0x1d, 0, 0x11,1, 0x12,0x0b, 3,8, 0x59,0x0b, 0,0
        .byte 0

        .section .debug_info, "", @progbits
        .long 2f - 1f
1:      .short 5; .byte 1, 8; .long 0
        .byte 1; .long 0; .quad _start; .byte 2; .asciz "directory.s"; .asciz "/mapped"
        .byte 2; .quad _start; .byte 2; .asciz "_start"
        .byte 3; .quad _start + 1; .byte 1; .asciz "inlined"; .byte 4
        .byte 0, 0
2:
