package gather_test

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/transport/gather"
)

// A socket notes each write.
type socket struct {
	net.Conn
	writes []string
	err    error
}

func (s *socket) Write(b []byte) (int, error) {
	s.writes = append(s.writes, string(b))
	return len(b), s.err
}

// records stands for TLS: it writes each eight bytes of text as a record that is one byte longer.
type records struct{ net.Conn }

func (r records) Write(text []byte) (int, error) {
	for record := range slices.Chunk(text, 8) {
		if _, err := r.Conn.Write(append(bytes.Clone(record), '.')); err != nil {
			return 0, err
		}
	}
	return len(text), nil
}

func TestTheRecordsOfAWriteGoOutTogetherBeforeItReturns(t *testing.T) {
	s := new(socket)
	under := &gather.Conn{Conn: s}
	above := under.Above(records{under})
	for _, c := range []struct {
		text string
		want []string
	}{
		{"a", []string{"a."}},
		{"aaaaaaaabbbbbbbbcccc", []string{"aaaaaaaa.bbbbbbbb.cccc."}},
		{"aaaaaaaabbbbbbbbc", []string{"aaaaaaaa.bbbbbbbb.", "c."}}, // the first two might have been all
	} {
		s.writes = nil
		_, err := above.Write([]byte(c.text))
		require.NoError(t, err)
		assert.Equal(t, c.want, s.writes)
	}

	s.writes = nil
	_, err := under.Write([]byte("alert"))
	require.NoError(t, err)
	assert.Equal(t, []string{"alert"}, s.writes, "what TLS writes of its own accord is not held")

	s.err = errors.New("broken")
	_, err = above.Write([]byte("aaaaaaaabbbb"))
	assert.ErrorIs(t, err, s.err)
}
