// Dies in the way that its argument names.
package main

import (
	"os"
	"sync"
)

var noCart *int
var sold int

func total(cart *int) int { return *cart } // @total

func last(prices []int) int { return prices[len(os.Args)] } // @last

func wait() { <-make(chan int) } // @wait

func unlock() { new(sync.Mutex).Unlock() } // @unlock

func nest(depth int) int { return nest(depth+1) + 1 }

func sell(done chan int) { sold++; done <- 1 }

func restock(done chan int) { sold--; done <- 1 }

func main() {
	switch os.Args[1] {
	case "total":
		println(total(noCart)) // @main_total
	case "last":
		println(last(nil)) // @main_last
	case "wait":
		wait() // @main_wait
	case "unlock":
		unlock() // @main_unlock
	case "nest":
		nest(0)
	case "race":
		done := make(chan int, 2)
		go sell(done)
		go restock(done)
		println(<-done + <-done)
	}
}
