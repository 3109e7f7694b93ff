// Spends its time in main.(*counter).spin, called by main.outer. With an argument it never ends.
package main

import "os"

type counter struct{ value uint64 }

//go:noinline
func (c *counter) spin() {
	for i := uint64(0); i < 100000000; i++ {
		c.value = c.value*31 + i
	}
}

//go:noinline
func outer(c *counter) { c.spin() }

func main() {
	for again := true; again; again = len(os.Args) > 1 {
		outer(&counter{})
	}
}
