package relay

import (
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// An isolation keeps new mail from a connection for one trial. It follows a break at which one suspect was on
// trial beside new mail, so that either may have been the cause: a caller that retries a crashing task under
// new IDs would otherwise have another's healthy, long task blamed each time.
type isolation struct {
	mail    store.Ref
	triedBy *Receiver // nil until its trial begins, and no connection gets new mail until then
	until   time.Time // zero until a connection has first been held back
}

// isolate begins an isolation, unless the suspect has had one of late. They grow rarer with the
// breaks, since one that has proved nothing has only delayed the agent's other work.
func (c *change) isolate(h *held, breaks int) {
	if s := c.suspects[h.ref()]; breaks >= s.isolateFrom {
		s.isolateFrom, c.isolated = breaks+breaks/2, &isolation{mail: h.ref()}
	}
}

// isolates reports whether the take's connection is to get no new mail now.
func (t *take) isolates() bool {
	i := t.isolated
	if i == nil || i.triedBy != nil && i.triedBy != t.to {
		return false
	}
	if i.until.IsZero() {
		i.until = t.now.Add(firstTrialLimit * t.limits.RetryMin)
	}
	if t.suspects[i.mail] == nil || !t.now.Before(i.until) {
		t.isolated = nil
		return false
	}
	t.retry(i.until)
	return true
}
