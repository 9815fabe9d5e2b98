//go:build linux

package main

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A proxy passes TCP connections to its backends in turn, as a load balancer does, and
// can cut and stall them.
type proxy struct {
	listener net.Listener
	backends []string
	barred   atomic.Bool // new connections are closed at once
	running  sync.WaitGroup

	mu    sync.Mutex
	wires []*wire
}

// A wire is one connection through a proxy.
type wire struct {
	front, back net.Conn
	gate        sync.RWMutex // locked while it is stalled
	carried     atomic.Int64 // how many reads have brought bytes
}

func newProxy(ctx context.Context, backends ...string) (*proxy, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &proxy{listener: listener, backends: backends}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	p.running.Go(func() {
		for turn := 0; ; turn++ {
			front, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(ctx, front, turn) })
		}
	})
	return p, nil
}

func (p *proxy) address() string { return p.listener.Addr().String() }

func (p *proxy) serve(ctx context.Context, front net.Conn, turn int) {
	w, dialer := &wire{front: front}, net.Dialer{Timeout: time.Second}
	for i := 0; i < len(p.backends) && w.back == nil && !p.barred.Load(); i++ {
		w.back, _ = dialer.DialContext(ctx, "tcp", p.backends[(turn+i)%len(p.backends)]) // it may be down
	}
	if w.back == nil {
		_ = front.Close()
		return
	}
	defer context.AfterFunc(ctx, w.cut)()
	p.mu.Lock()
	p.wires = append(p.wires, w)
	p.mu.Unlock()
	p.running.Go(func() { w.pass(w.front, w.back) })
	w.pass(w.back, w.front)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wires = slices.DeleteFunc(p.wires, func(other *wire) bool { return other == w })
}

func (p *proxy) open() []*wire {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.wires)
}

// pass copies one way. A stall holds back the end of the connection too.
func (w *wire) pass(to, from net.Conn) {
	defer w.cut()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		w.gate.RLock()
		w.carried.Add(1)
		w.gate.RUnlock()
		if _, failed := to.Write(buffer[:n]); err != nil || failed != nil {
			return
		}
	}
}

func (w *wire) cut() { _, _ = w.front.Close(), w.back.Close() }
