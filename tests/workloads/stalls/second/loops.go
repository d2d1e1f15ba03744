// Times one of five Go loops, at full size or as a twin that runs the same code on data that stays in cache.
package main

import (
	"encoding/base64"
	"encoding/binary"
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

func below(limit int) int { return int(draw() >> 32 * uint64(limit) >> 32) }

// Looks up random words in a map with string keys; the twin's map has fewer at the same load factor.
func wordLookup(bytes int) batch {
	words := bytes / 72
	word := []byte("word-........")
	spell := func(number int) {
		for i := 5; i < len(word); i, number = i+1, number>>4 {
			word[i] = 'a' + byte(number&15)
		}
	}
	index := make(map[string]int, words)
	for number := 0; number < words; number++ {
		spell(number)
		index[string(word)] = number
	}
	return func() int {
		for i := 0; i < 8000; i++ {
			spell(below(words))
			sink += uint64(index[string(word)])
		}
		return 8000
	}
}

// Sorts one of many teams of 32 scattered players by a freshly salted score; the twin has few teams.
func sortTeams(bytes int) batch {
	type player struct {
		score uint64
		name  [48]byte
	}
	players := make([]*player, bytes/72)
	for i := range players {
		j := below(i + 1)
		players[i] = players[j]
		players[j] = &player{score: draw()}
	}
	return func() int {
		for n := 0; n < 500; n++ {
			team, salt := players[32*below(len(players)/32):][:32], draw()|1
			sort.Slice(team, func(i, j int) bool { return team[i].score*salt < team[j].score*salt })
		}
		return 500
	}
}

// Walks a graph's adjacency lists at random and counts the visits; the twin's graph has fewer vertices.
func graphWalk(bytes int) batch {
	type vertex struct {
		edges  []*vertex
		visits int
	}
	vertices := make([]vertex, bytes/96)
	for v := range vertices {
		vertices[v].edges = make([]*vertex, 8)
		for e := range vertices[v].edges {
			vertices[v].edges[e] = &vertices[below(len(vertices))]
		}
	}
	here := &vertices[0]
	return func() int {
		v := here
		for i := 0; i < 10000; i++ {
			v.visits++
			v = v.edges[below(len(v.edges))]
		}
		here = v
		return 10000
	}
}

// Encodes a stream of bytes as base64 into one buffer, block by block; the twin's stream is one block.
func streamBase64(bytes int) batch {
	const block = 12 << 10
	data, text := make([]byte, bytes), make([]byte, block/3*4)
	for i := 0; i < bytes; i += 8 {
		binary.LittleEndian.PutUint64(data[i:], draw())
	}
	at := 0
	return func() int {
		for n := 0; n < 100; n, at = n+1, (at+block)%bytes {
			base64.StdEncoding.Encode(text, data[at:at+block])
		}
		return 100 * block
	}
}

// Plays the Game of Life by table on two boards of 128 columns; the twin's boards have half as many rows.
func life(bytes int) batch {
	board, next := make([][128]byte, bytes/256), make([][128]byte, bytes/256)
	for y := range board {
		for x := range board[y] {
			board[y][x] = byte(draw() & 1)
		}
	}
	rule := [32]byte{3: 1, 16 + 2: 1, 16 + 3: 1}
	return func() int {
		for n := 0; n < 40; n++ {
			for y := 1; y < len(board)-1; y++ {
				up, row, down, out := &board[y-1], &board[y], &board[y+1], &next[y]
				for x := 1; x < 127; x++ {
					near := up[x-1] + up[x] + up[x+1] + row[x-1] + row[x+1]
					near += down[x-1] + down[x] + down[x+1]
					out[x] = rule[(16*row[x]+near)&31]
				}
			}
			board, next = next, board
		}
		return 40 * (len(board) - 2)
	}
}

var loops = []struct {
	name, limit      string
	fullKiB, twinKiB int
	build            func(bytes int) batch
}{
	{"word-lookup", "latency", 73728, 36, wordLookup},
	{"sort-teams", "latency", 147456, 18, sortTeams},
	{"graph-walk", "latency", 98304, 24, graphWalk},
	{"stream-base64", "latency", 196608, 12, streamBase64},
	{"life", "latency", 32, 16, life},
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
