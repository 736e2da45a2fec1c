// Counts and sorts made-up words.
package main

import (
	"fmt"
	"sort"
)

//go:noinline
func count(seed uint32) (totals []int) {
	counts := map[string]int{}
	for round := 0; round < 40000; round++ {
		seed = seed*1664525 + 1013904223
		counts[fmt.Sprint("word ", seed%20000)]++
	}
	for _, total := range counts {
		totals = append(totals, total)
	}
	return totals
}

func main() {
	for round := uint32(0); round < 50; round++ {
		sort.Ints(count(round))
	}
}
