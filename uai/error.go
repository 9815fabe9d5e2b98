package uai

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// A Class is the kind of an [Error]. Test for one with errors.Is(err, uai.Busy).
type Class ID

// The error classes.
const (
	Malformed Class = iota + 20401
	UnsupportedVersion
	BadID
	UnknownID
	BadValue
	MissingProvenance
	MissingConfidence
	MissingConstraint
	ConstraintFailed
	IconRule
	BadSignature
	UnsupportedCapability
	LimitExceeded
	NotAuthorized
	UnknownReceiver
	Busy
	Undeliverable
	Conflict
)

var classNames = []string{
	"malformed", "unsupported version", "bad ID", "unknown ID", "bad value",
	"missing provenance", "missing confidence", "missing constraint", "constraint failed",
	"icon rule", "bad signature", "unsupported capability", "limit exceeded",
	"not authorized", "unknown receiver", "busy", "undeliverable", "conflict",
}

// Error returns the name of the class.
func (c Class) Error() string {
	if c < Malformed || c > Conflict {
		return "unknown class"
	}
	return classNames[c-Malformed]
}

// maxFailingValue is how many bytes of the failing value an error quotes.
const maxFailingValue = 256

// An Error is a refusal: what failed, where, and what to change.
type Error struct {
	Class       Class
	Location    string // a JSON Pointer into the canonical array; empty for the whole
	Value       string // what stands there, as JSON text
	Recoverable bool   // the same message may succeed later
	Revision    string // one sentence that says what to change

	To    ID        // whom the error answers
	Trace TraceID   // the failed message's, or else a new one
	Time  time.Time // when it failed

	// RetryAfter is how long a caller that is refused as [Busy] has to wait. It is 0 if a moment
	// may do, and [NeedsAction] if waiting alone does not help. The canonical form lacks it.
	RetryAfter time.Duration
}

// NeedsAction is the RetryAfter of a refusal that lasts until somebody does what its revision says.
const NeedsAction time.Duration = -1

// Errorf returns an error about the message or call as a whole, addressed to
// the unknown party. The format gives its revision.
func Errorf(class Class, format string, args ...any) *Error {
	return &Error{
		Class:       class,
		Recoverable: class == Busy || class == Undeliverable,
		Revision:    fmt.Sprintf(format, args...),
		To:          UnknownParty,
		Trace:       NewTraceID(),
		Time:        time.Now().UTC().Round(0),
	}
}

// At sets the location and the failing value, and returns e.
func (e *Error) At(location string, value Operand) *Error {
	return e.at(location, quote(value, maxFailingValue))
}

func (e *Error) at(location, value string) *Error {
	// The copy lets go of the rest, which can be a whole message.
	e.Location, e.Value = location, strings.Clone(strings.ToValidUTF8(value[:min(len(value), maxFailingValue)], ""))
	return e
}

// About makes e the answer to m, and returns e.
func (e *Error) About(m *Message) *Error {
	e.To, e.Trace = m.Sender, m.Provenance.Trace
	return e
}

func (e *Error) Error() string {
	where := ""
	if e.Location != "" {
		where = " at " + e.Location
	}
	return fmt.Sprintf("%s (%d)%s: %s", e.Class.Error(), ID(e.Class), where, e.Revision)
}

// Unwrap returns the class.
func (e *Error) Unwrap() error { return e.Class }

// Canonical returns the error as a UAI-1 message from the gateway.
func (e *Error) Canonical() []byte {
	claim := func(relation ID, object Object) Claim {
		return Fact(ConceptThisMessage, relation, object, ContextProtocol)
	}
	text := func(s string) Scalar { return Text(strings.ToValidUTF8(s, "?")) }
	m := Message{
		Sender: Gateway, Receiver: min(e.To, MaxID), Act: ActError,
		Claims: []Claim{
			claim(RelLocation, text(e.Location)),
			claim(RelFailingValue, text(e.Value)),
			claim(RelClass, min(ID(e.Class), MaxID)),
			claim(RelRecoverable, Bool(e.Recoverable)),
			claim(RelRevision, text(e.Revision)),
		},
		Provenance: Provenance{
			Source: Gateway, Time: e.Time, Modality: ModalityGenerated, Trace: e.Trace, Policy: PolicyDefault,
		},
	}
	encoded, _ := m.Encode() // every ID and string above is in range
	return encoded
}

// ErrNoError is returned by [ReadError] for a message that is not a canonical
// error.
var ErrNoError = errors.New("the message is not a canonical error")

// ReadError returns the error that m reports. Any agent can write one, so look
// at m.Sender before taking it for the gateway's word.
func ReadError(m *Message) (*Error, error) {
	e := &Error{To: m.Receiver, Trace: m.Provenance.Trace, Time: m.Provenance.Time}
	for _, c := range m.Claims {
		if c.Subject != ConceptThisMessage {
			continue
		}
		scalar, _ := c.Object.(Scalar)
		switch c.Relation {
		case RelLocation:
			e.Location = scalar.text
		case RelFailingValue:
			e.Value = scalar.text
		case RelClass:
			class, _ := c.Object.(ID)
			e.Class = Class(class)
		case RelRecoverable:
			e.Recoverable, _ = scalar.Bool()
		case RelRevision:
			e.Revision = scalar.text
		}
	}
	if m.Act != ActError || e.Class == 0 {
		return nil, ErrNoError
	}
	return e, nil
}
