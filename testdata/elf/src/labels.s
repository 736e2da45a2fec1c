# A label and a small symbol inside a function, and a name longer than any fixed line buffer.
	.text
	.globl	outer
	.type	outer, @function
outer:
	nop
label:
	nop
	.type	nested, @function
nested:
	nop
	.size	nested, 1
	nop
	ret
	.size	outer, . - outer

	.macro	function name
	.type	\name, @function
\name:
	ret
	.size	\name, 1
	.endm

	.macro	doubled name, times
	.if	\times
	doubled	\name\name, (\times - 1)
	.else
	function \name
	.endif
	.endm

	doubled	long, 9
	function foo
