// With cgo the system's linker is used, and C code comes before Go's in `.text`.
package main

// int answer(void) { return 42; }
import "C"

func init() {
	sink = int(C.answer())
}
