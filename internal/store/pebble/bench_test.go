package pebble

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// BenchmarkMail stores, claims and removes mail, one piece for each operation. Four batches wait at any time.
func BenchmarkMail(b *testing.B) {
	for _, load := range []struct{ size, batch int }{{200, 1000}, {4 << 10, 250}, {256 << 10, 8}} {
		b.Run(fmt.Sprint("size=", load.size), func(b *testing.B) { benchmarkMail(b, load.size, load.batch) })
	}
}

func benchmarkMail(b *testing.B, size, batch int) {
	s, err := Open(options(b.TempDir(), nil))
	require.NoError(b, err)
	entries := make([]store.Entry, batch)
	for i := range entries {
		entries[i] = store.Entry{Sender: queue.Sender, Body: make([]byte, size), Copies: []store.Copy{{Receiver: queue.Receiver, Tail: make([]byte, 450)}}}
		rand.Read(entries[i].Body)
	}
	var cursor uint64
	var out [][]store.Settlement
	b.ReportAllocs()
	b.ResetTimer()
	for sent := 0; sent < b.N; sent += batch {
		for i := range entries {
			entries[i].Key = strconv.Itoa(1e9 + sent + i)
		}
		_, err := s.Append(b.Context(), entries)
		require.NoError(b, err)
		mail, err := claim{s}.Read(store.Range{Queue: queue, After: cursor, Page: store.Page{Count: batch, Size: 1 << 30}})
		require.NoError(b, err)
		require.Len(b, mail, batch)
		settlements := make([]store.Settlement, batch)
		for i := range mail {
			settlements[i].Ref, cursor = mail[i].Ref, mail[i].Seq
		}
		out = append(out, settlements)
		if len(out) == 4 {
			s.Settle(out[0])
			out = out[1:]
		}
	}
	require.NoError(b, s.Close())
}
