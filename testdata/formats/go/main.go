// The tests build this program for several systems, with and without `-ldflags=-s -w`.
package main

import "os"

var sink int

func inner(n int) {
	sink += n * 7 // @inner
}

func middle(n int) {
	inner(n + 1) // @middle
	sink ^= n
}

//go:noinline
func outer(n int) {
	middle(n) // @outer
}

func main() {
	outer(len(os.Args))
}
