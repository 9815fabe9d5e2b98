package sidecar

import (
	"crypto/sha256"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// A watchState is what the agent has been shown by one watch of discovery. A watch that is opened again
// begins with all that it finds, of which the agent must get only what has changed.
type watchState struct {
	shown   map[string][sha256.Size]byte // a hash of each listing, by its name
	current bool                         // the last response said that the agent is up to date

	// unconfirmed has the names that the new watch is yet to list. It is nil once that has listed all.
	unconfirmed map[string][sha256.Size]byte
}

func newWatchState() *watchState { return &watchState{shown: map[string][sha256.Size]byte{}} }

// reopen is called before the responses of a new watch.
func (w *watchState) reopen() { w.unconfirmed = maps.Clone(w.shown) }

// pass notes a response. It reports whether it has changed that, and whether the agent is to get it.
func (w *watchState) pass(news *pb.WatchResponse) (changed, wanted bool) {
	changed = w.unconfirmed != nil
	news.Agents = slices.DeleteFunc(news.GetAgents(), func(listing *pb.Listing) bool {
		encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(listing) // it was just decoded
		name, hash := listing.GetName(), sha256.Sum256(encoded)
		known := w.unconfirmed[name] == hash
		w.shown[name] = hash
		delete(w.unconfirmed, name)
		return known
	})
	if changed && news.GetCurrent() {
		news.Gone, w.unconfirmed = slices.Sorted(maps.Keys(w.unconfirmed)), nil
	}
	for _, name := range news.GetGone() {
		delete(w.shown, name)
	}
	wanted = len(news.GetAgents())+len(news.GetGone()) > 0 || news.GetCurrent() && !w.current
	if wanted {
		w.current = news.GetCurrent()
	}
	return changed, wanted
}
