// The accuracy suite in Go: `sharing SCENARIO MILLISECONDS|ROUNDSx [padded]`. Goroutines hop between threads.
package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const goroutines = 16

type guarded struct {
	lock  sync.Mutex
	total int64
	_     [112]byte
}

//go:noinline
func work(seed uint64) uint64 {
	for i := 0; i < 12; i++ {
		seed = seed*6364136223846793005 + 1442695040888963407
	}
	return seed
}

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[2])
	lastRound, running := -1, new(sync.WaitGroup)
	if strings.HasSuffix(os.Args[2], "x") {
		lastRound, _ = strconv.Atoi(strings.TrimSuffix(os.Args[2], "x"))
	}
	stride := 1
	if len(os.Args) > 3 || os.Args[1] == "carried" {
		stride = 16
	}
	hits, done, account := new([goroutines * 16]int64), new([goroutines * 16]int64), new(guarded)
	for id := 0; id < goroutines; id++ {
		step, rounds := (func())(nil), &done[id*16]
		switch own := id; os.Args[1] {
		case "routes":
			step = func() { atomic.AddInt64(&hits[own%8*stride], 1) }
		case "carried":
			step = func() { atomic.AddInt64(&hits[own*stride], 1) }
		case "one_counter":
			step = func() { atomic.AddInt64(&hits[0], 1) }
		case "one_lock":
			step = func() { account.lock.Lock(); account.total++; account.lock.Unlock() }
		default:
			os.Exit(2)
		}
		running.Add(1)
		go func() {
			defer running.Done()
			for seed := uint64(1); *rounds != int64(lastRound); runtime.Gosched() {
				for i := 0; i < 2000; i++ {
					seed = work(seed)
					step()
				}
				atomic.AddInt64(rounds, 1)
			}
		}()
	}
	time.Sleep(time.Duration(milliseconds) * time.Millisecond)
	if lastRound >= 0 {
		running.Wait()
	}
	var total int64
	for i := range done {
		total += atomic.LoadInt64(&done[i])
	}
	fmt.Printf("fact operations %x\n", total)
}
