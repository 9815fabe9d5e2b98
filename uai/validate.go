package uai

import (
	"math"
	"sync"
)

// The keys of the wrapper that carries a gloss.
const (
	canonicalKey = "canonical"
	glossKey     = "gloss"
)

// Limits bound a message.
type Limits struct {
	Size   int // in bytes, gloss included
	Claims int // nested ones included
	Depth  int // of nesting, counted as in [Place.Depth]
}

// DefaultLimits returns the limits of a gateway whose settings name none.
func DefaultLimits() Limits { return Limits{Size: 1 << 20, Claims: 10_000, Depth: 32} }

// CheckSize refuses a message of size bytes if that is too many.
func (l Limits) CheckSize(size int) *Error {
	if size > l.Size {
		return Errorf(LimitExceeded, "Keep the message within %d bytes.", l.Size)
	}
	return nil
}

// unlimited has the highest limits possible, since a tape counts in 32 bits.
var unlimited = Limits{math.MaxInt32, math.MaxInt32, math.MaxInt32}

// Parse reads a message without asking whether its IDs are in a registry, and
// without checking its icons, constraints or signature. It is
// for messages that a gateway has validated. A non-nil error is an [*Error].
func Parse(data []byte) (*Message, error) {
	r := newReader(nil, unlimited)
	defer r.release()
	m, fault := r.read(data)
	if fault != nil {
		return nil, fault
	}
	return m, nil
}

// Validate reads a message and checks it in stages: version, structure, ID
// decoding, registry, constraints, provenance, confidence, signature. It reports
// the first fault of the earliest stage that has one. Constraints are held
// against the present time. A message that is too large is refused unread. The
// result shares no memory with data.
func (r *Registry) Validate(data []byte, limits Limits) (*Message, *Error) {
	limits.Size = min(limits.Size, unlimited.Size)
	reader := newReader(r, limits)
	defer reader.release()
	return reader.read(data)
}

type stage uint8

const (
	stageVersion stage = iota
	stageStructure
	stageIDs
	stageRegistry
	stageConstraints
	stageProvenance
	stageConfidence
	stageSignature
	stagePassed
)

// A reader makes one pass over a tape, and keeps the fault of the earliest stage.
type reader struct {
	tape
	registry *Registry // nil admits every ID
	limits   Limits

	root      int32 // the canonical array
	enforcing bool  // the constraints are checked: there is a registry, and the act is not error
	claims    int
	icons     []iconClaim
	typed     []typedClaim

	fault *Error // its location is relative to the node, until conclude
	stage stage
	node  int32
}

var readers = sync.Pool{New: func() any { return new(reader) }}

// newReader returns a reader for one message. The caller must release it.
func newReader(registry *Registry, limits Limits) *reader {
	r := readers.Get().(*reader)
	r.registry, r.limits, r.root, r.claims, r.stage = registry, limits, 0, 0, stagePassed
	return r
}

func (r *reader) read(data []byte) (*Message, *Error) {
	if fault := r.limits.CheckSize(len(data)); fault != nil {
		return nil, fault
	}
	if fault := r.load(data); fault != nil {
		return nil, fault
	}
	m := new(Message)
	if r.nodes[0].kind == '{' {
		if fault := r.unwrap(m); fault != nil {
			return nil, fault
		}
	}
	r.message(m)
	if r.fault != nil {
		return nil, r.conclude()
	}
	return m, nil
}

func (r *reader) release() {
	r.text, r.icons, r.typed, r.fault = "", nil, nil, nil
	readers.Put(r)
}

// unwrap finds the canonical array and the gloss in the object at the root.
func (r *reader) unwrap(m *Message) *Error {
	stray := int32(0)
	for key := int32(1); key < r.nodes[0].next; key = r.nodes[key+1].next {
		switch r.content(key) {
		case canonicalKey:
			r.root = key + 1
		case glossKey:
			m.Gloss = []byte(r.raw(key + 1))
		default:
			stray = key
		}
	}
	if r.root == 0 {
		return Errorf(Malformed, `Send an array of eight slots, bare or under "canonical": `+
			"the JSON object format for web pages (application/uai+json) shares the name UAI-1 but is another format.").
			at("", r.compact(0))
	}
	if stray != 0 {
		r.brokenAt = int(r.nodes[stray].start)
		return r.address(Errorf(Malformed, `Remove the key %.40q: a wrapper has only "canonical" and "gloss".`,
			r.content(stray)).at("", r.compact(stray)))
	}
	return nil
}

// fail records a fault at node n, unless an earlier one is known, and reports
// whether it did.
func (r *reader) fail(s stage, class Class, n int32, format string, args ...any) bool {
	if s > r.stage || s == r.stage && n >= r.node {
		return false
	}
	r.stage, r.node, r.fault = s, n, Errorf(class, format, args...)
	return true
}

// conclude returns the fault, with its location and value.
func (r *reader) conclude() *Error {
	return r.address(r.fault.at(r.pointer(r.root, r.node)+r.fault.Location, r.compact(r.node)))
}

// stopped reports whether no fault further on could take the place of the
// known one.
func (r *reader) stopped() bool { return r.stage <= stageStructure }

// address copies the failed message's sender and trace ID into its fault, where they can be read. A sender outside
// the registry is left out, since it would make the error message invalid.
func (r *reader) address(fault *Error) *Error {
	slots := r.slots(r.root)
	if id, ok := r.peekID(slots[1]); ok && slots[1] != 0 && r.admits(KindAgent, id) {
		fault.To = id
	}
	if n := slots[6]; n != 0 && r.length(n) == 6 {
		n = r.slots(n)[4]
		if r.nodes[n].kind == '"' {
			if trace, err := ParseTraceID(r.content(n)); err == nil {
				fault.Trace = trace
			}
		}
	}
	return fault
}

func (r *reader) admits(kind Kind, id ID) bool { return r.registry == nil || r.registry.Has(kind, id) }
