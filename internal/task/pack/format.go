// Package pack shrinks the logs of ended tasks. A streamed answer is hundreds of small events, each of which is mostly
// its proof and text that the others have too. A [Packer] replaces runs of them by packs, and [Read] gives back the same events.
// Only the proof of each event's last hop changes.
package pack

import (
	"bytes"
	"compress/flate"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
)

// This file is the stored form of a pack, which docs/backup.md describes. Stores and backups keep it for good.

const (
	version = 1

	// maxSize bounds the bytes of one pack's events, once they are unpacked.
	maxSize = 128 << 10

	// fingerprintSize is how much of each event's digest a pack has in the clear, for [Resends].
	fingerprintSize = 8
)

// ErrDamaged says that a pack cannot be read, or that a row of a log is missing.
var ErrDamaged = errors.New("a part of the task's log is damaged in the store")

// A run is an agent's events that follow each other, with their last hops apart. Those
// have one key, and their records differ only in the time, the digest and the hop before.
type run struct {
	events []store.Event // each body ends before its last hop
	hops   []provenance.Hop
}

// A header is what a pack has ahead of its compressed events.
type header struct {
	size         int // of the events, in bytes, once they are unpacked
	seal         provenance.Seal
	record       provenance.Record // what the records of the last hops have in common
	fingerprints []byte
	compressed   []byte
}

// joined returns the run's events, each with its last hop, and their size.
func (r *run) joined() (events []store.Event, size int) {
	events = make([]store.Event, len(r.events))
	for i, e := range r.events {
		e.Body = slices.Concat(e.Body, wire.MarshalHop(&r.hops[i]))
		events[i], size = e, size+len(e.Body)
	}
	return events, size
}

// encode returns the pack of a run that has been sealed, and whose events have a size once they are joined.
func (r *run) encode(seal *provenance.Seal, size int, deflater *flate.Writer) store.Pack {
	common := provenance.Hop{Record: r.hops[0].Record, Proof: provenance.Proof{Key: seal.Key, Signature: seal.Signature}}
	common.Time, common.Digest, common.Previous = time.Unix(0, 0), provenance.Hash{}, provenance.Hash{}
	b := append(binary.AppendUvarint([]byte{version}, uint64(size)), seal.Seed[:]...)
	b = appendField(b, wire.MarshalHop(&common))
	for i := range r.hops {
		b = append(b, r.hops[i].Digest[:fingerprintSize]...)
	}

	// The numbers follow all the envelopes, so that they do not break up the text that those repeat.
	plain := make([]byte, 0, size)
	for _, e := range r.events {
		plain = appendField(plain, e.Body)
		blankDigests(plain[len(plain)-len(e.Body):])
	}
	var before int64
	for i, e := range r.events {
		stored := e.Time.UnixNano()
		status := uint64(e.State) << 1
		if e.News {
			status |= 1
		}
		plain = binary.AppendVarint(binary.AppendVarint(binary.AppendUvarint(plain, status), stored-before), stored-r.hops[i].Time.UnixNano())
		before = stored
	}
	out := bytes.NewBuffer(b)
	deflater.Reset(out)
	_, _ = deflater.Write(plain) // a buffer does not fail
	_ = deflater.Close()
	return store.Pack{First: r.events[0].Number, Last: r.events[len(r.events)-1].Number, Body: out.Bytes()}
}

func appendField(b, field []byte) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

func readHeader(p store.Pack) (h header, err error) {
	if p.Last <= p.First || p.Last-p.First >= provenance.MaxSealed {
		return h, ErrDamaged
	}
	f := fields{rest: p.Body}
	known, size := f.number() == version, f.number()
	copy(h.seal.Seed[:], f.bytes(uint64(len(h.seal.Seed))))
	_, common, ok := wire.CutLastHop(f.bytes(f.number()))
	h.fingerprints = f.bytes((p.Last - p.First + 1) * fingerprintSize)
	if f.damaged || !known || !ok || size > maxSize {
		return h, ErrDamaged
	}
	h.size, h.record, h.compressed = int(size), common.Record, f.rest
	h.seal.Key, h.seal.Signature = common.Proof.Key, common.Proof.Signature
	return h, nil
}

// unpack returns the events of a pack, which it numbers from first. It needs no key, and checks no signature.
func (h *header) unpack(first uint64) ([]store.Event, error) {
	count := len(h.fingerprints) / fingerprintSize
	if count*len(wire.MarshalHop(&provenance.Hop{Record: h.record})) > h.size { // each event gets a copy of the record
		return nil, ErrDamaged
	}
	plain, err := inflate(h.compressed, h.size)
	if err != nil {
		return nil, ErrDamaged
	}
	f, r := fields{rest: plain}, run{make([]store.Event, count), make([]provenance.Hop, count)}
	for i := range count {
		body := f.bytes(f.number())
		if len(body) > maxEventSize { // decoding can take a hundred times an envelope's size, which no page has admitted
			return nil, ErrDamaged
		}
		restoreDigests(body)
		e, err := wire.ReadEnvelope(body)
		if err != nil {
			return nil, ErrDamaged
		}
		hop := &r.hops[i]
		r.events[i].Body, hop.Record = body, h.record
		hop.Digest = e.Digest()
		if len(e.Hops) > 0 {
			hop.Previous = e.Hops[len(e.Hops)-1].Link()
		}
	}
	var stored int64
	for i := range count {
		status := f.number()
		stored += f.signed()
		r.events[i].Event = task.Event{
			Number: first + uint64(i), Role: task.ByAgent, State: provenance.TaskState(status >> 1), News: status&1 == 1, Time: time.Unix(0, stored),
		}
		r.hops[i].Time = time.Unix(0, stored-f.signed())
	}
	if f.damaged || len(f.rest) > 0 {
		return nil, ErrDamaged
	}
	h.seal.Prove(r.hops)
	events, size := r.joined()
	if size > h.size {
		return nil, ErrDamaged
	}
	return events, nil
}

var inflaters = sync.Pool{New: func() any { return flate.NewReader(nil) }}

// inflate decompresses what must be shorter than limit.
func inflate(compressed []byte, limit int) ([]byte, error) {
	inflater := inflaters.Get().(io.Reader)
	defer inflaters.Put(inflater)
	err := inflater.(flate.Resetter).Reset(bytes.NewReader(compressed), nil)
	plain, size := make([]byte, limit), 0
	for err == nil && size < limit {
		var n int
		n, err = inflater.Read(plain[size:])
		size += n
	}
	if !errors.Is(err, io.EOF) {
		return nil, ErrDamaged
	}
	return plain[:size], nil
}

// A message that stands for its parts names each by its SHA-256, which no compression shortens, and which would be
// half of a pack. So a pack has zero bytes in its place. A message is JSON, and has none of its own.
var blank = make([]byte, base64.StdEncoding.EncodedLen(sha256.Size))

// blankDigests overwrites the digests of an envelope's parts in its message, in order, up to the first that is not there.
func blankDigests(envelope []byte) {
	replaceDigests(envelope, func(digest []byte) (from, to []byte) { return digest, blank })
}

// restoreDigests undoes [blankDigests].
func restoreDigests(envelope []byte) {
	replaceDigests(envelope, func(digest []byte) (from, to []byte) { return blank, digest })
}

func replaceDigests(envelope []byte, replacement func(digest []byte) (from, to []byte)) {
	message, parts := wire.PeekContent(envelope)
	digest := make([]byte, len(blank))
	for _, data := range parts {
		sum := sha256.Sum256(data)
		base64.StdEncoding.Encode(digest, sum[:])
		from, to := replacement(digest)
		at := bytes.Index(message, from)
		if at < 0 {
			return
		}
		copy(message[at:], to)
		message = message[at+len(to):]
	}
}

// fields reads from the start of some bytes, and remembers if they ran short.
type fields struct {
	rest    []byte
	damaged bool
}

func (f *fields) number() uint64 {
	n, size := binary.Uvarint(f.rest)
	f.rest, f.damaged = f.rest[max(size, 0):], f.damaged || size <= 0
	return n
}

func (f *fields) signed() int64 {
	n, size := binary.Varint(f.rest)
	f.rest, f.damaged = f.rest[max(size, 0):], f.damaged || size <= 0
	return n
}

func (f *fields) bytes(size uint64) (b []byte) {
	if size > uint64(len(f.rest)) {
		f.damaged = true
		return nil
	}
	b, f.rest = f.rest[:size], f.rest[size:]
	return b
}
