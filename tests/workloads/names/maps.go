// Two goroutines update one map under one mutex, so most accesses are made within Go's own packages.
package main

import (
	"sync"
	"time"
)

type ledger struct {
	guard    sync.Mutex
	balances map[int]int
}

//go:noinline
func (own *ledger) deposit(account int) {
	own.guard.Lock()
	own.balances[account]++
	own.guard.Unlock()
}

func main() {
	shared := &ledger{balances: map[int]int{}}
	for worker := 0; worker < 2; worker++ {
		go func() {
			for account := 0; ; account++ {
				shared.deposit(account % 5000)
			}
		}()
	}
	time.Sleep(150 * time.Second)
}
