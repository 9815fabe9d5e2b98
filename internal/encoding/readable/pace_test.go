package readable

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestOneCallersLargeMessagesHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const large = 1 << 20
		p, finish := newPacer(), make(chan struct{})
		for range 2 * cap(p.running) {
			go func() {
				defer p.wait(1, large)()
				<-finish
			}()
		}
		synctest.Wait()
		assert.Len(t, p.running, 1)
		p.wait(2, large)() // which would be a deadlock
		close(finish)
	})
}
