// Crashes at the first instruction of a function that has no frame.
package main

import "runtime/debug"

var noShelf *int

//go:noinline
func count(shelf *int) int { return *shelf } // @count

//go:noinline
func audit() int { return count(noShelf) + 1 } // @audit

func main() {
	debug.SetTraceback("crash")
	println(audit()) // @main
}
