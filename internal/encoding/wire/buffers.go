package wire

import (
	"math/bits"
	"sync"

	"google.golang.org/grpc/mem"
)

const (
	// leastBuffer is above the size under which gRPC does not tell a pool that a buffer is free.
	leastBuffer = 2 << 10

	// largestBuffer is the largest that is used again. No reservation of memory covers a buffer that sits in the pool.
	largestBuffer = leastBuffer << (bufferSizes - 1)
	bufferSizes   = 11
)

// Buffers is the pool of buffers for gRPC's frames and messages. A buffer still holds what its last user wrote, so whoever
// gets one must fill it. gRPC's own pool clears each buffer whole, and has no size between 32 KiB and 1 MiB.
var Buffers mem.BufferPool = new(bufferPool)

// A bufferPool has a pool for each power of two from leastBuffer to largestBuffer.
type bufferPool [bufferSizes]sync.Pool

// sizeClass returns the index of the pool with the smallest buffers that have room for size bytes.
func sizeClass(size int) int { return bits.Len(uint(max(size-1, 0) / leastBuffer)) }

func (p *bufferPool) Get(size int) *[]byte {
	if size > largestBuffer {
		return new(make([]byte, size))
	}
	class := sizeClass(size)
	buffer, pooled := p[class].Get().(*[]byte)
	if !pooled {
		buffer = new(make([]byte, leastBuffer<<class))
	}
	*buffer = (*buffer)[:size]
	return buffer
}

func (p *bufferPool) Put(buffer *[]byte) {
	size := cap(*buffer)
	if class := sizeClass(size); class < bufferSizes && size == leastBuffer<<class {
		p[class].Put(buffer)
	}
}
