// Times one of five Go loops, at full size or as a twin that runs the same code on data that stays in cache.
package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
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

func below(limit int) int { return int(draw() >> 32 * uint64(limit) >> 32) }

// Classifies fresh random features with one of many decision trees of depth 9; the twin has one tree.
func decisionForest(bytes int) batch {
	type node struct {
		low, high      *node
		feature, limit uint64
	}
	var grow func(depth int) *node
	grow = func(depth int) *node {
		if depth < 0 {
			return nil
		}
		return &node{grow(depth - 1), grow(depth - 1), uint64(depth), uint64(96 + below(64))}
	}
	trees := make([]*node, bytes>>15)
	for t := range trees {
		trees[t] = grow(9)
	}
	return func() int {
		var features [10]uint64
		for n := 0; n < 4000; n++ {
			for f := range features {
				features[f] = draw() >> 56
			}
			at := trees[below(len(trees))]
			for at.low != nil {
				if features[at.feature] < at.limit {
					at = at.low
				} else {
					at = at.high
				}
			}
			sink += at.limit
		}
		return 4000
	}
}

// Sums one column of prices times one of quantities, block by block; the twin's columns are one block.
func columnProduct(bytes int) batch {
	const block = 1024
	prices, quantities := make([][block]uint64, bytes/16/block), make([][block]uint64, bytes/16/block)
	for b := range prices {
		for i := range prices[b] {
			prices[b][i], quantities[b][i] = uint64(b+i), uint64(i&7)
		}
	}
	at := 0
	return func() int {
		for n := 0; n < 500; n, at = n+1, (at+1)%len(prices) {
			p, q, total := &prices[at], &quantities[at], uint64(0)
			for i := 0; i < block-3; i += 4 {
				total += p[i]*q[i] + p[i+1]*q[i+1] + p[i+2]*q[i+2] + p[i+3]*q[i+3]
			}
			sink += total
		}
		return 500
	}
}

// Checks a random account's salted password by SHA-256; the twin has fewer accounts.
func passwordCheck(bytes int) batch {
	type account struct{ salt, digest [32]byte }
	accounts := make([]*account, bytes/72)
	for i := range accounts {
		accounts[i] = &account{salt: [32]byte{byte(i), byte(i >> 8), byte(i >> 16)}}
	}
	return func() int {
		for n := 0; n < 2000; n++ {
			user := accounts[below(len(accounts))]
			var text [48]byte
			copy(text[copy(text[:], user.salt[:]):], "a plain password")
			if sha256.Sum256(text[:]) == user.digest {
				sink++
			}
		}
		return 2000
	}
}

// Adds to a random entry of one of many Fenwick trees and reads a prefix sum; the twin has one tree.
func fenwickTrees(bytes int) batch {
	const size = 4096
	trees := make([][size]uint64, bytes/8/size)
	for t := range trees {
		for i := range trees[t] {
			trees[t][i] = uint64(i & -i)
		}
	}
	return func() int {
		for n := 0; n < 5000; n++ {
			tree, sum := &trees[below(len(trees))], uint64(0)
			for i := 1 + below(size-1); i < size; i += i & -i {
				tree[i]++
			}
			for i := below(size); i > 0; i &= i - 1 {
				sum += tree[i]
			}
			sink += sum
		}
		return 5000
	}
}

// Matches a regular expression against lines of fresh random text; the twin's page has half as many lines.
func regexpLines(bytes int) batch {
	pattern, page := regexp.MustCompile(`[a-f]+[0-9]{2,}@(ab|cd)+`), make([][64]byte, bytes/64)
	return func() int {
		for y := range page {
			for x := range page[y] {
				page[y][x] = "abcdefgh012345@ "[below(16)]
			}
		}
		for y := range page {
			if pattern.Match(page[y][:]) {
				sink++
			}
		}
		return len(page)
	}
}

var loops = []struct {
	name, limit      string
	fullKiB, twinKiB int
	build            func(bytes int) batch
}{
	{"decision-forest", "latency", 7168, 32, decisionForest},
	{"column-product", "bandwidth", 262144, 16, columnProduct},
	{"password-check", "latency", 147456, 18, passwordCheck},
	{"fenwick-trees", "latency", 65536, 32, fenwickTrees},
	{"regexp-lines", "latency", 16, 8, regexpLines},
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
