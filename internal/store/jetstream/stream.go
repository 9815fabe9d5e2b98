package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
)

const (
	format = "2"

	// The stream's metadata.
	metaFormat    = "uai.format"
	metaOrigin    = "uai.origin"
	metaImporting = "uai.importing"

	minPayload = 1 << 20            // a server's default
	maxRecord  = minPayload - 1<<10 // which leaves room for headers

	// maxAsked is how many reads a replica has under way. A server drops a client for which
	// 64 MiB are waiting, and beats wait behind them.
	maxAsked = 32
)

// A stream has the last message of each subject, as JetStream's key-value buckets do, and
// takes atomic batches, which their API does not offer.
type stream struct {
	conn   *nats.Conn
	api    js.JetStream
	prefix string
	config js.StreamConfig // as it was found
	reads  js.Stream

	asking *semaphore.Weighted
}

func streamConfig(prefix string, copies int) js.StreamConfig {
	return js.StreamConfig{
		Name: prefix, Description: "The store of a UAI gateway", Subjects: []string{prefix + ".state.>", prefix + ".data.>"},
		Storage: js.FileStorage, Replicas: copies, Discard: js.DiscardNew, MaxMsgsPerSubject: 1,
		AllowAtomicPublish: true, AllowMsgTTL: true, DenyDelete: true,
		Metadata: map[string]string{metaFormat: format, metaOrigin: rand.Text()},
	}
}

// find looks the stream up, or makes it. It waits for a cluster that is still forming.
func (s *stream) find(ctx context.Context, want js.StreamConfig) (err error) {
	if size := s.conn.MaxPayload(); size < minPayload {
		return fmt.Errorf("set max_payload to at least 1MB on the servers: it is %d", size)
	}
	for again := true; again; again = err != nil && passing(err) && pause(ctx, retryPause) {
		attempt, cancel := context.WithTimeout(ctx, beatInterval)
		if s.reads, err = s.api.Stream(attempt, want.Name); errors.Is(err, js.ErrStreamNotFound) {
			s.reads, err = s.api.CreateStream(attempt, want)
		}
		cancel()
	}
	switch {
	case hasCode(err, codeNotClustered, codeNoPeers):
		return fmt.Errorf("give it %d servers with JetStream, or lower store.nats.copies: %w", want.Replicas, err)
	case errors.Is(err, nats.ErrNoResponders) || hasCode(err, js.JSErrCodeJetStreamNotEnabled, js.JSErrCodeJetStreamNotEnabledForAccount):
		return fmt.Errorf("turn JetStream on for this account: %w", err)
	case err != nil:
		return err
	}
	s.config = s.reads.CachedInfo().Config
	if s.config.Metadata[metaFormat] == "1" { // its records are read as they are, but older gateways must keep out
		s.config.Metadata[metaFormat] = format
		if s.reads, err = s.api.UpdateStream(ctx, s.config); err != nil {
			return fmt.Errorf("marking the stream as format %s: %w", format, err)
		}
	}
	return checkConfig(&s.config, &want)
}

// JetStream's codes for errors.
const (
	codeNoPeers      js.ErrorCode = 10005
	codeNoLeader     js.ErrorCode = 10008
	codeNotClustered js.ErrorCode = 10074
	codeOffline      js.ErrorCode = 10118
	codeBatchBroken  js.ErrorCode = 10176
	codeLargeBatch   js.ErrorCode = 10199
	codeManyBatches  js.ErrorCode = 10210
)

func hasCode(err error, codes ...js.ErrorCode) bool {
	fault, _ := errors.AsType[*js.APIError](err)
	return fault != nil && slices.Contains(codes, fault.ErrorCode)
}

func passing(err error) bool {
	_, answered := errors.AsType[*js.APIError](err)
	return !answered || hasCode(err, codeNoPeers, codeNoLeader, codeOffline, js.JSErrCodeStreamNameInUse)
}

// checkConfig names each setting under which the stream could lose or hide something.
func checkConfig(c, want *js.StreamConfig) error {
	switch found := c.Metadata[metaFormat]; {
	case found == "" || c.Metadata[metaOrigin] == "":
		return fmt.Errorf("choose another store.nats.prefix, or put its metadata back: the stream has no %s and %s, so it is not a gateway's", metaFormat, metaOrigin)
	case found != format:
		return fmt.Errorf("run a newer gateway: the stream has format %.20q, and this one knows %s", found, format)
	}
	var faults []string
	for _, setting := range []struct {
		safe bool
		fix  string
	}{
		{c.Storage == js.FileStorage, "storage to file"},
		{c.Replicas >= want.Replicas, fmt.Sprint("num_replicas to ", want.Replicas)},
		{c.PersistMode == js.DefaultPersistMode, "persist_mode to default"},
		{c.Retention == js.LimitsPolicy, "retention to limits"},
		{c.Discard == js.DiscardNew, "discard to new"},
		{!c.DiscardNewPerSubject, "discard_new_per_subject to false"},
		{c.MaxAge == 0, "max_age to 0"},
		{c.MaxMsgs <= 0, "max_msgs to -1"}, // a full stream would refuse the acknowledgements that empty it
		{c.MaxBytes <= 0, "max_bytes to -1"},
		{c.MaxMsgsPerSubject == 1, "max_msgs_per_subject to 1"},
		{c.MaxMsgSize <= 0 || c.MaxMsgSize >= minPayload, "max_msg_size to -1"},
		{c.AllowAtomicPublish, "allow_atomic to true"},
		{c.AllowMsgTTL, "allow_msg_ttl to true"},
		{!c.AllowDirect, "allow_direct to false"}, // any copy would answer reads, however far behind
		{c.SubjectDeleteMarkerTTL == 0, "subject_delete_marker_ttl to 0"},
		{!c.NoAck, "no_ack to false"},
		{!c.Sealed, "sealed to false"},
		{!c.DenyPurge, "deny_purge to false"},
		{c.SubjectTransform == nil, "subject_transform to none"},
		{len(c.Sources) == 0, "sources to none"},
		{slices.Equal(slices.Sorted(slices.Values(c.Subjects)), slices.Sorted(slices.Values(want.Subjects))), "subjects to " + strings.Join(want.Subjects, " and ")},
	} {
		if !setting.safe {
			faults = append(faults, setting.fix)
		}
	}
	if faults != nil {
		return fmt.Errorf("the stream's settings are unsafe: set %s", strings.Join(faults, ", "))
	}
	return nil
}

// A stored message has the number of its write as its version.
type stored struct {
	key     string
	version uint64 // 0 if there is none
	data    []byte // empty for a deletion
}

func (s *stream) subject(key string) string { return s.prefix + "." + key }

// message makes one read, once its turn has come.
func (s *stream) message(ctx context.Context, read func() (*js.RawStreamMsg, error)) (stored, error) {
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := s.asking.Acquire(waiting, 1); err != nil {
		return stored{}, err
	}
	defer s.asking.Release(1)
	m, err := read()
	if errors.Is(err, js.ErrMsgNotFound) {
		return stored{}, nil
	} else if err != nil {
		return stored{}, err
	}
	return stored{strings.TrimPrefix(m.Subject, s.prefix+"."), m.Sequence, m.Data}, nil
}

// get asks the stream's leader.
func (s *stream) get(ctx context.Context, key string) (stored, error) {
	return s.message(ctx, func() (*js.RawStreamMsg, error) { return s.reads.GetLastMsgForSubject(ctx, s.subject(key)) })
}

// next returns the first message of a kind after a version, passing over deletions.
func (s *stream) next(ctx context.Context, kind string, after uint64) (m stored, err error) {
	for more := true; more; after, more = m.version, err == nil && m.version != 0 && len(m.data) == 0 {
		m, err = s.following(ctx, kind, after)
	}
	return m, err
}

// following returns the first message of a kind after a version.
func (s *stream) following(ctx context.Context, kind string, after uint64) (stored, error) {
	return s.message(ctx, func() (*js.RawStreamMsg, error) {
		return s.reads.GetMsg(ctx, after+1, js.WithGetMsgSubject(s.subject(kind)+".>"))
	})
}

// getAll asks for several at once.
func (s *stream) getAll(ctx context.Context, keys []string) ([]stored, error) {
	found := make([]stored, len(keys))
	return found, each(ctx, len(keys), func(ctx context.Context, i int) (err error) {
		found[i], err = s.get(ctx, keys[i])
		return err
	})
}

// A change is a message to write.
type change struct {
	key     string
	data    []byte
	ttl     string  // in seconds, or empty for none
	version *uint64 // that the subject must have, or nil for any
}

// write stores all the changes or none, and returns the version of the last.
func (s *stream) write(ctx context.Context, changes ...change) (uint64, error) {
	if !s.conn.IsConnected() {
		return 0, errNoServer
	}
	batch := rand.Text()
	for i, c := range changes {
		m := &nats.Msg{Subject: s.subject(c.key), Data: c.data, Header: nats.Header{}}
		if c.ttl != "" {
			m.Header.Set(js.MsgTTLHeader, c.ttl)
		}
		if c.version != nil {
			m.Header.Set(js.ExpectedLastSubjSeqHeader, fmt.Sprint(*c.version))
		}
		if len(changes) > 1 {
			m.Header.Set("Nats-Batch-Id", batch)
			m.Header.Set("Nats-Batch-Sequence", fmt.Sprint(i+1))
		}
		if i < len(changes)-1 {
			if err := s.conn.PublishMsg(m); err != nil {
				return 0, err
			}
			continue
		}
		if i > 0 {
			m.Header.Set("Nats-Batch-Commit", "1")
		}
		ack, err := s.api.PublishMsg(ctx, m, js.WithRetryAttempts(0))
		return cmp.Or(ack, new(js.PubAck)).Sequence, err
	}
	return 0, nil
}

// consume makes a consumer of the messages under a kind from a version on. It needs no
// acknowledgements, lives in one server's memory, and goes away when it is not used.
func (s *stream) consume(ctx context.Context, kind string, from uint64) (js.Consumer, error) {
	return s.reads.CreateConsumer(ctx, js.ConsumerConfig{
		FilterSubject: s.subject(kind) + ".>", DeliverPolicy: js.DeliverByStartSequencePolicy, OptStartSeq: from,
		AckPolicy: js.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 2 * patience,
	})
}

var errGap = errors.New("a consumer has lost a message")

// consumed reads the count'th message of a consumer.
func (s *stream) consumed(m js.Msg, count uint64) (stored, error) {
	meta, err := m.Metadata()
	if err != nil || meta.Sequence.Consumer != count {
		return stored{}, cmp.Or(err, errGap)
	}
	return stored{strings.TrimPrefix(m.Subject(), s.prefix+"."), meta.Sequence.Stream, m.Data()}, nil
}
