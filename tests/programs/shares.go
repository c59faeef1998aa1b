// SPDX-License-Identifier: GPL-2.0-or-later
// Like shares.c, in goroutines: one in a > b > spin, and one in c > spin, on a stack that has grown.
// Then it allocates, so that the runtime changes stacks too.
package main

import (
	"fmt"
	"syscall"
)

var sink int
var kept [][]*int

func cpuMs() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return (usage.Utime.Nano() + usage.Stime.Nano()) / 1e6
}

//go:noinline
func spin(ms int64) {
	for end := cpuMs() + ms; cpuMs() < end; {
		for i := 0; i < 200000; i++ {
			sink += i
		}
	}
}

//go:noinline
func b() { spin(180) }

//go:noinline
func a() { b() }

//go:noinline
func c(depth int) {
	if depth > 0 {
		c(depth - 1)
	} else {
		spin(60)
	}
}

//go:noinline
func churn() {
	for end := cpuMs() + 100; cpuMs() < end; {
		done := make(chan bool)
		go func() {
			kept = append(kept[:len(kept)%500], make([]*int, 5000))
			done <- true
		}()
		<-done
	}
}

func main() {
	a()
	done := make(chan bool)
	go func() {
		c(200)
		done <- true
	}()
	<-done
	churn()
	fmt.Println("done")
}
