// A Go program whose hot function must be named even when it is stripped.
package main

import (
	"sync/atomic"
	"time"
)

var total int64

//go:noinline
func accumulate() {
	for i := 0; i < 100000; i++ {
		atomic.AddInt64(&total, 1)
	}
}

func main() {
	for start := time.Now(); time.Since(start) < 700*time.Millisecond; {
		accumulate()
	}
}
