package backup

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
)

type records []store.Record

func (rs records) Export(_ context.Context, visit func(store.Record) error) error {
	for _, r := range rs {
		if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}

func at(n int64) time.Time { return time.Unix(1_800_000_000+n, n) }

const taskID = "00000000-0000-8000-8000-000000000001"

// The sample has every kind of record, and another value in each field.
var (
	sampleHeader = Header{Gateway: "hub", Taken: at(1), HopKeys: provenance.Keys{{1}, {2}}}
	queue        = store.Queue{Receiver: 9002, Sender: 9001}
	sample       = records{
		store.RegistrationRecord{Agent: 9001, Registration: store.Registration{Name: "alice", Generation: 2, Leaving: true}},
		store.CardRecord{Agent: 9002, Card: []byte("card")},
		store.DeclarationRecord{Agent: 9003, Declaration: store.Declaration{Capabilities: []byte("declared"), MaxEnvelope: 4096}},
		store.BodyRecord{ID: 7, Body: []byte("shared")},
		store.MailRecord{Queue: queue, Content: store.Content{Shared: 7, Tail: []byte("tail")}, Accepted: at(2), Deadline: at(3), NotBefore: at(4), Refusals: 5},
		store.MailRecord{Queue: queue, Content: store.Content{Inline: []byte("inline")}, Accepted: at(5)},
		store.DeadRecord{
			ID: 8, Queue: queue, Content: store.Content{Inline: []byte("dead"), Tail: []byte("end")},
			Accepted: at(6), Deadline: at(7), Died: at(8), Refusals: 10, Reason: "why\xff", Orphan: true,
		},
		store.TaskRecord{Task: &task.Task{
			ID: taskID, Context: "context", Alias: "alias", Agent: 9002, Generation: 3, Skill: "skill", OutputModes: []string{"a/b"}, Trace: "J", Native: true,
			Owner: task.Owner{Agent: 9001, Generation: 2, User: provenance.User{Issuer: "issuer", Subject: "subject"}}, Minted: &task.Generations{Owner: 4, Agent: 5},
			State: provenance.InputRequired, Updated: at(9).UTC(), Events: 1, Status: 1, Size: 70, Note: []byte("note"), PreviousNote: []byte("previous"),
			Webhooks: []task.Webhook{{ID: "w", URL: "https://hooks.example", Token: "t", Scheme: "s", Credentials: "c", Legacy: true, Told: 1}},
		}},
		store.EventRecord{
			Event:   task.Event{Number: 1, Role: task.ByGateway, State: provenance.InputRequired, Time: at(10), News: true},
			Content: store.Content{Shared: 7}, Key: "step", Digest: store.ShortDigest{1, 15: 2},
		},
		store.TaskRecord{Task: &task.Task{ID: taskID[1:] + "2", Transit: true, Events: 3, State: provenance.Working, Updated: at(11).UTC()}},
		store.ResendRecord{Queue: queue, Key: "key\xff", Digest: store.ShortDigest{3, 15: 4}, Accepted: at(12)},
		store.HighWaterRecord{Source: store.Source{Peer: "east", Queue: queue}, Position: store.Position{Origin: "origin", Seq: 1 << 63, Accepted: at(13)}},
	}
)

func write(t testing.TB, rs records) []byte {
	t.Helper()
	var file bytes.Buffer
	require.NoError(t, Write(t.Context(), &file, sampleHeader, rs))
	return file.Bytes()
}

func collect(from iter.Seq2[store.Record, error]) (rs records, err error) {
	for r, err := range from {
		if err != nil {
			return rs, err
		}
		rs = append(rs, r)
	}
	return rs, nil
}

func read(file []byte) (records, error) {
	r, err := NewReader(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	return collect(r.Records())
}

// sealed returns a file with right checksums around any data.
func sealed(data []byte) []byte {
	var file bytes.Buffer
	blocks, _ := newBlockWriter(&file, fmt.Sprintf("%s%d\n", signature, version))
	_, _ = blocks.Write(data)
	_ = blocks.end()
	return file.Bytes()
}

// unsealed returns the data of a file of one block.
func unsealed(file []byte) []byte {
	return file[bytes.IndexByte(file, '\n')+1+headSize : len(file)-headSize-2*checksumSize]
}

// secondSample adds what format 2 can hold.
var secondSample = slices.Concat(records{
	store.RegistrationRecord{Agent: 9601, Registration: store.Registration{Name: "east.airline", Generation: 3, Details: store.Details{
		Identity: "spiffe://east/gateway", Suspended: true, Revision: 4, Since: 5, Purged: 2, FirstPeer: "est", Remote: store.Remote{Fingerprint: "f", Generation: 6},
		Before: [2]store.Former{{Identity: "b", KeyGeneration: 7}, {Identity: "a"}}, Returned: store.Former{Identity: "r", KeyGeneration: 1},
	}}},
}, sample, records{store.ValueRecord{Key: "key", Value: []byte("value")}})

// Each file in testdata is as some release wrote it. Never change one.
func TestEveryFormatIsReadWhole(t *testing.T) {
	for format := 1; format <= version; format++ {
		sample := []records{sample, secondSample}[format-1]
		file, err := os.ReadFile(fmt.Sprintf("testdata/format-%d.backup", format))
		require.NoError(t, err)
		r, err := NewReader(bytes.NewReader(file))
		require.NoError(t, err)
		got, err := collect(r.Records())
		require.NoError(t, err)
		assert.Equal(t, sampleHeader, r.Header)
		assert.Equal(t, sample, got)
		assert.Equal(t, Summary{Gateway: "hub", Taken: at(1).UTC(), Bytes: int64(len(file)), Agents: format - 1, Mail: 2, DeadLetters: 1, Tasks: 2}, r.Summary())
		if format == version {
			assert.Equal(t, file, write(t, sample), "what is written has changed, which needs a new version")
		}
	}
}

func TestEveryCutAndEveryChangedByteIsFound(t *testing.T) {
	file := write(t, sample)
	for i := range file {
		_, err := read(file[:i])
		require.ErrorIs(t, err, ErrCut, i)
		changed := bytes.Clone(file)
		changed[i] ^= 1 << (i % 8)
		_, err = read(changed)
		if i > len(signature) {
			require.ErrorIs(t, err, ErrDamaged, i)
		}
		require.Error(t, err, i)
	}
}

func TestARecordSpansBlocksAndNoneOfThemCanBeLostOrMoved(t *testing.T) {
	large := records{store.BodyRecord{ID: 1, Body: bytes.Repeat([]byte("1234567"), BlockSize/2)}}
	file := write(t, large)
	got, err := read(file)
	require.NoError(t, err)
	assert.True(t, assert.ObjectsAreEqual(large, got))
	const size = headSize + BlockSize + checksumSize
	a := bytes.IndexByte(file, '\n') + 1 + size
	for _, changed := range [][]byte{
		slices.Concat(file[:a], file[a+size:]),
		slices.Concat(file[:a], file[a+size:a+2*size], file[a:a+size], file[a+2*size:]),
	} {
		_, err = read(changed)
		require.ErrorIs(t, err, ErrDamaged)
	}
}

func TestARefusalNamesItsCause(t *testing.T) {
	file := write(t, sample)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := packer.Write(file)
	require.NoError(t, errors.Join(err, packer.Close()))
	header := unsealed(write(t, nil))
	for want, file := range map[string][]byte{
		"it is empty":                  nil,
		"not a gateway's backup":       []byte("name: hub\n"),
		"first undo any compression":   packed.Bytes(),
		"its line ends were changed":   bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n")),
		"it has format 12, and this":   bytes.Replace(file, []byte("format 2"), []byte("format 12"), 1),
		"something follows its end":    slices.Concat(file, file),
		"of the unknown kind 63":       sealed(slices.Concat(header, []byte("?"))),
		"its last record is not whole": sealed(slices.Concat(header, []byte("b\x01\xff\xff\xff\xff\x07"))),
		"a field is too long":          sealed(slices.Concat(header, []byte("b\x01\xff\xff\xff\xff\x7f"))),
		"a task is not as this":        sealed(slices.Concat(header, []byte("t\x09{\"new\":1}"))),
		"body 9 is missing":            sealed(slices.Concat(header, []byte("m\x01\x02\x09\x00\x00\x00\x00\x00"))),
	} {
		_, err := read(file)
		assert.ErrorContains(t, err, want)
	}
}

func TestWhatCouldNotBeRestoredIsNotWritten(t *testing.T) {
	registration, body, dead, kept, event := sample[0], sample[3], sample[6], sample[7], sample[8]
	packed := store.TaskRecord{Task: &task.Task{ID: taskID, Events: 200, Packed: 150}}
	pack := func(first, last uint64) store.Record {
		return store.PackRecord{Pack: store.Pack{First: first, Last: last}}
	}
	for want, rs := range map[string]records{
		"a seat follows":       {body, registration},
		"which is not free":    {body, body},
		"body 7 is missing":    {kept, event},
		"dead letter 8 is out": {dead, dead},
		"has 0 of its 1":       {kept},
		"event 1 is out":       {kept, body, event, event},
		"4 to 9 is out":        {packed, pack(1, 4), pack(4, 9)},
		"1 to 129 is out":      {packed, pack(1, 129)},
		"101 to 151 is out":    {packed, pack(1, 100), pack(101, 151)},
		"has 100 of its 200":   {packed, pack(1, 100)},
	} {
		assert.ErrorContains(t, Write(t.Context(), io.Discard, Header{}, rs), want)
	}
}

func TestAStoreGetsNothingOfABackupThatIsNotWholeOrApproved(t *testing.T) {
	file, broken := write(t, sample), errors.New("broken")
	scratch := t.TempDir()
	restore := func(source io.Reader, verdict error) (got records, err error) {
		_, err = Restore{
			Into: func(_ context.Context, from iter.Seq2[store.Record, error]) (err error) {
				got, err = collect(from)
				return err
			},
			Scratch: []string{scratch + "/missing", scratch},
			Inspect: func(store.Record) {}, Approve: func(Header) error { return verdict }, Progress: func(Summary, int64) {},
		}.Run(t.Context(), source)
		left, _ := os.ReadDir(scratch)
		assert.Empty(t, left)
		return got, err
	}
	seekable := func(b []byte) io.Reader {
		r := bytes.NewReader(append([]byte("x"), b...))
		_, _ = r.ReadByte()
		return r
	}
	for _, source := range []func([]byte) io.Reader{seekable, func(b []byte) io.Reader { return iotest.HalfReader(bytes.NewReader(b)) }} {
		got, err := restore(source(file), nil)
		require.NoError(t, err)
		assert.Equal(t, sample, got)
		got, err = restore(source(file[:len(file)-1]), nil)
		require.ErrorIs(t, err, ErrCut)
		assert.Empty(t, got)
		got, err = restore(source(file), broken)
		require.ErrorIs(t, err, broken)
		assert.Empty(t, got)
	}
	_, err := restore(io.MultiReader(bytes.NewReader(file[:99]), iotest.ErrReader(broken)), nil)
	require.ErrorIs(t, err, broken)
}

func FuzzRecords(f *testing.F) {
	f.Add(unsealed(write(f, sample)))
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := read(sealed(data))
		if err != nil {
			require.ErrorIs(t, err, ErrDamaged)
			return
		}
		again, err := read(write(t, got))
		require.NoError(t, err)
		assert.Len(t, again, len(got))
	})
}
