package readable

import (
	"runtime"
	"sync"

	"github.com/uaigateway/uai-gateway/uai"
)

// A pacer lets only about as many large messages be translated at once as there are processors. Their nodes take up to 50 times
// their size, and more of them at once would finish no sooner. Each caller has one turn at a time, so that none can crowd out the others.
type pacer struct {
	running chan struct{} // has a value for each large message that is being translated
	callers sync.Map      // from a caller's ID to a channel, which has a value while that caller runs or is next to
}

func newPacer() *pacer { return &pacer{running: make(chan struct{}, max(2, runtime.GOMAXPROCS(0)))} }

// wait returns once a caller may translate a message of this size, with the function that ends its turn.
func (p *pacer) wait(caller uai.ID, size int) (done func()) {
	const small = 16 << 10
	if size <= small {
		return func() {}
	}
	stored, _ := p.callers.LoadOrStore(caller, make(chan struct{}, 1))
	own := stored.(chan struct{})
	own <- struct{}{}
	p.running <- struct{}{}
	return func() {
		<-p.running
		<-own
	}
}
