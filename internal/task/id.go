package task

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/uaigateway/uai-gateway/uai"
)

// IDs here are derived from their owner, and are no secrets: whoever names one is
// checked against that owner.

// holder returns an agent's ID and generation as text to hash, so that successive agents with one ID derive different IDs.
func holder(agent uai.ID, generation uint64) string {
	if generation == 0 {
		return strconv.FormatUint(uint64(agent), 10)
	}
	return fmt.Sprintf("%d/%d", agent, generation)
}

// hash returns 16 bytes that stand for the owner, a purpose and a name.
func (o Owner) hash(purpose, name string) []byte {
	text := append(make([]byte, 0, 256), holder(o.Agent, o.Generation)...) // not by fmt, since each message of a task takes several hashes
	text = strconv.AppendQuote(append(text, ' '), o.User.Issuer)
	text = strconv.AppendQuote(append(text, ' '), o.User.Subject)
	text = append(append(text, ' '), purpose...)
	sum := sha256.Sum256(append(append(text, ' '), name...))
	return sum[:16]
}

// Digest returns a few bytes that tell the owner from any other.
func (o Owner) Digest() []byte { return o.hash("owner", "") }

// TaskID returns the ID of the task that an envelope opens, as a UUID of version 8
// (RFC 9562). A resend therefore finds its task for as long as that is kept.
func (o Owner) TaskID(agent uai.ID, generation uint64, envelopeID string) string {
	b := o.hash("task "+holder(agent, generation), envelopeID)
	b[6], b[8] = b[6]&0x0f|0x80, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// IDSize is the length of every task's ID.
const IDSize = 36

const contextPrefix = "ctx-"

// Context returns the ID of the context that the owner names, and reports whether
// it is the owner's.
//
// A name of the owner's own choice is turned into an ID, so that an agent never
// sees one context from two owners. An ID ends in a tag for its owner, so that
// another owner's context is recognized without a table.
func (o Owner) Context(name string) (id string, ok bool) {
	const stem = len(contextPrefix) + 24
	if len(name) != stem+24 || !strings.HasPrefix(name, contextPrefix) {
		name = contextPrefix + hex.EncodeToString(o.hash("context", name)[:12])
	}
	id = name[:stem] + hex.EncodeToString(o.hash("tag", name[:stem])[:12])
	return id, len(name) == stem || id == name
}

// Scope returns what the owner's tasks with an agent, in a context or in all, are
// listed under.
func (o Owner) Scope(agent uai.ID, generation uint64, context string) []byte {
	return o.hash("scope "+holder(agent, generation), context)
}
