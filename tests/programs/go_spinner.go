// Spends its time in main.(*counter).spin, called by main.outer.
package main

type counter struct{ value uint64 }

//go:noinline
func (c *counter) spin() {
	for i := uint64(0); i < 100000000; i++ {
		c.value = c.value*31 + i
	}
}

//go:noinline
func outer(c *counter) { c.spin() }

func main() { outer(&counter{}) }
