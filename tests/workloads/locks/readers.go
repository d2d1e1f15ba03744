// Two goroutines read a table under an RWMutex. With `write`, they also try to write it. `readers read|write MILLISECONDS`
package main

import (
	"os"
	"strconv"
	"sync"
	"time"
)

type Router struct {
	mu    sync.RWMutex
	_     [128]byte
	ports [256]int
}

//go:noinline
func (router *Router) port(i int) int {
	router.mu.RLock()
	port := router.ports[i&255]
	router.mu.RUnlock()
	return port
}

//go:noinline
func (router *Router) assign(i int) {
	if router.mu.TryLock() {
		router.ports[i&255] = i
		router.mu.Unlock()
	}
}

func main() {
	router, writes := &Router{}, os.Args[1] == "write"
	// A reader that stays keeps the writers out, so that no goroutine parks and the lock stays busy.
	router.mu.RLock()
	for g := 0; g < 2; g++ {
		go func() {
			for i := 0; ; i++ {
				router.port(i)
				if writes {
					router.assign(i)
				}
			}
		}()
	}
	milliseconds, _ := strconv.Atoi(os.Args[2])
	time.Sleep(time.Duration(milliseconds) * time.Millisecond)
}
