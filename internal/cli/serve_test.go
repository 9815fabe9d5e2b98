package cli

import (
	"runtime"
	"runtime/metrics"
	"testing"

	gt "github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
)

func TestTheRoomForGarbageFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	paceCollector()
	for _, size := range []int{16 << 20, 48 << 20, 256 << 20, 16 << 20} {
		held := make([]byte, size)
		gt.Eventually(t, func() bool {
			runtime.GC()
			heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/goal:bytes"}}
			metrics.Read(heap)
			live, goal := float64(heap[0].Value.Uint64()), float64(heap[1].Value.Uint64())
			share := (goal - live) / (0.25*live + min(max(live, 32<<20), 64<<20))
			return 0.9 < share && share < 1.1
		})
		runtime.KeepAlive(held)
	}
}
