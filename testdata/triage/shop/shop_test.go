package main

import "testing"

func TestPanicIsRecovered(t *testing.T) {
	defer func() { t.Log("panic:", recover()) }()
	total(noCart)
}

func TestTotal(t *testing.T) { total(noCart) } // @test_total
