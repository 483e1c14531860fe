// Usage: on_go CASE COUNT. The cases and their constants are those of cases.py.
package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

const capacity, sources, wave, connections, messageSize = 128, 8, 10_000, 64, 64

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func produce(numbers chan<- int, count int) {
	for number := range count {
		numbers <- number
	}
}

func total(numbers <-chan int, count int) (sum int) {
	for range count {
		sum += <-numbers
	}
	return
}

func buffered(count int) int {
	numbers := make(chan int, capacity)
	go produce(numbers, count)
	return total(numbers, count)
}

func roundTrips(count int) (number int) {
	requests, replies := make(chan int), make(chan int)
	defer close(requests)
	go func() {
		for request := range requests {
			replies <- request + 1
		}
	}()
	for range count {
		requests <- number
		number = <-replies
	}
	return
}

func selecting(count int) (sum int) {
	var from [sources]chan int
	for i := range from {
		from[i] = make(chan int, capacity)
		go produce(from[i], count/sources)
	}
	for range count {
		var number int
		select {
		case number = <-from[0]:
		case number = <-from[1]:
		case number = <-from[2]:
		case number = <-from[3]:
		case number = <-from[4]:
		case number = <-from[5]:
		case number = <-from[6]:
		case number = <-from[7]:
		}
		sum += number
	}
	return
}

func spawn(count int) (sum int) {
	done := make(chan int, wave)
	for range count / wave {
		for range wave {
			go func() { done <- 1 }()
		}
		sum += total(done, wave)
	}
	return
}

func serve(end net.Conn) {
	defer end.Close()
	data := make([]byte, 4096)
	for {
		size, err := end.Read(data)
		if err != nil {
			return
		}
		must(end.Write(data[:size]))
	}
}

func converse(end net.Conn, count int) (received int) {
	defer end.Close()
	message := make([]byte, messageSize)
	for range count {
		must(end.Write(message))
		received += must(io.ReadFull(end, message))
	}
	return
}

func echo(count int) int {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	done := make(chan int, connections)
	for range connections {
		near := must(net.Dial("tcp", listener.Addr().String()))
		go serve(must(listener.Accept()))
		go func() { done <- converse(near, count/connections) }()
	}
	return total(done, connections)
}

func footprint() (bytes int) {
	for _, line := range strings.Split(string(must(os.ReadFile("/proc/self/status"))), "\n") {
		if strings.HasPrefix(line, "VmRSS") || strings.HasPrefix(line, "VmPTE") {
			bytes += must(strconv.Atoi(strings.Fields(line)[1])) << 10
		}
	}
	return
}

func parked(count int) (bytesEach, woken int) {
	started, gate := make(chan int, count), make(chan int)
	before := footprint()
	for range count {
		go func() {
			started <- 1
			<-gate
			started <- 1
		}()
	}
	total(started, count)
	time.Sleep(500 * time.Millisecond)
	bytesEach = (footprint() - before) / count
	produce(gate, count)
	return bytesEach, total(started, count)
}

func main() {
	name, count := os.Args[1], must(strconv.Atoi(os.Args[2]))
	if name == "parked" {
		fmt.Println(parked(count))
		return
	}
	run := map[string]func(int) int{
		"buffered": buffered, "round_trips": roundTrips, "select": selecting, "spawn": spawn, "echo": echo,
	}[name]
	run(count)
	start := time.Now()
	result := run(count)
	fmt.Println(time.Since(start).Seconds(), result)
}
