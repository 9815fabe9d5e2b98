package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// By default Go collects garbage whenever the heap has doubled. That is all the time while
// the heap is small, and takes much memory once it is large.
const (
	heapGrowth   = 60 // in percent
	heapHeadroom = 32 << 20
	leastHeap    = 4 << 20 // that Go reckons with
)

// paceCollector lets the heap grow by heapGrowth and heapHeadroom together, unless GOGC is set.
var paceCollector = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		pace(struct{}{})
	}
})

// pace runs again after each collection.
func pace(struct{}) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(heapGrowth + int(100*heapHeadroom/max(live[0].Value.Uint64(), leastHeap)))
	runtime.AddCleanup(new(*byte), pace, struct{}{})
}
