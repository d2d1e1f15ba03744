// Times one of four Go loops, at full size or as a twin that runs the same code on data that stays in cache.
package main

import (
	"fmt"
	"os"
	"runtime/debug"
	"sort"
	"strconv"
	"time"
)

// A batch does about a millisecond of work and returns the number of steps that it took.
type batch func() int

var seed, sink uint64

func draw() uint64 {
	seed += 0x9e3779b97f4a7c15
	x := (seed ^ seed>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Counts random keys in a map; the twin's map has fewer keys at the same load factor.
func mapCount(bytes int) batch {
	keys := uint64(bytes / 36)
	counts := make(map[uint64]uint64, keys)
	for key := uint64(0); key < keys; key++ {
		counts[key] = 0
	}
	return func() int {
		for i := 0; i < 20000; i++ {
			counts[draw()&(keys-1)]++
		}
		return 20000
	}
}

// Searches for random values in many sorted rows of 2,000 numbers; the twin has just one such row.
func binarySearch(bytes int) batch {
	rows := make([][]int, bytes/16384)
	for r := range rows {
		rows[r] = make([]int, 2000)
		for i := range rows[r] {
			rows[r][i] = 3 * i
		}
	}
	return func() int {
		for i := 0; i < 5000; i++ {
			sink += uint64(sort.SearchInts(rows[draw()&uint64(len(rows)-1)], int(draw()%6000)))
		}
		return 5000
	}
}

// Counts the four quarters of random words in a small histogram; the twin has half as many bins.
func histogram(bytes int) batch {
	bins := make([]uint32, bytes/4)
	return func() int {
		mask := uint64(len(bins) - 1)
		for i := 0; i < 400000; i++ {
			x := draw()
			bins[x&mask]++
			bins[x>>16&mask]++
			bins[x>>32&mask]++
			bins[x>>48&mask]++
		}
		return 400000
	}
}

// Smooths a signal in place with a recursive filter, block by block; the twin's signal is one block.
func streamFilter(bytes int) batch {
	signal := make([]float64, bytes/8)
	for i := range signal {
		signal[i] = float64(1 + draw()%1000)
	}
	at := 0
	return func() int {
		level := 500.0
		for n := 0; n < 200; n++ {
			block := signal[at : at+2048]
			for i, sample := range block {
				level += 0.3 * (sample - level)
				block[i] = level
			}
			at = (at + 2048) % len(signal)
		}
		return 200 * 2048
	}
}

var loops = []struct {
	name, limit      string
	fullKiB, twinKiB int
	build            func(bytes int) batch
}{
	{"map-count", "latency", 36864, 36, mapCount},
	{"binary-search", "latency", 4096, 16, binarySearch},
	{"histogram", "latency", 32, 16, histogram},
	{"stream-filter", "latency", 262144, 16, streamFilter},
}

func secondsAStep(run batch, seconds float64) float64 {
	start, steps := time.Now(), 0
	for {
		steps += run()
		if elapsed := time.Since(start).Seconds(); elapsed >= seconds {
			return elapsed / float64(steps)
		}
	}
}

func main() {
	args := os.Args[1:]
	for _, loop := range loops {
		if len(args) == 0 {
			fmt.Println(loop.name, loop.fullKiB, loop.limit)
		} else if len(args) == 3 && args[0] == loop.name {
			kib, known := map[string]int{"full": loop.fullKiB, "twin": loop.twinKiB}[args[1]]
			seconds, err := strconv.ParseFloat(args[2], 64)
			if !known || err != nil {
				break
			}
			run := loop.build(kib * 1024)
			debug.FreeOSMemory()
			secondsAStep(run, 0.1)
			fmt.Println("fact ready 0")
			fmt.Printf("fact picoseconds %x\n", uint64(secondsAStep(run, seconds)*1e12+0.5))
			return
		}
	}
	if len(args) != 0 {
		fmt.Fprintln(os.Stderr, "usage: loops [NAME full|twin SECONDS]")
		os.Exit(2)
	}
}
