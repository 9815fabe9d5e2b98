package jetstream

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
)

// What one release stored must open in every later one. So a change to what this test
// expects needs a new format, and a migration.
func TestTheFormatStaysAsItIs(t *testing.T) {
	t.Parallel()
	at := func(n int64) time.Time { return time.Unix(0, n) }
	l, seen := letter{at(1), at(2), 3, "s", []byte("i"), []byte("t"), tenures{8, 9}}, &resend{toBob, tenures{3, 4}, "k", at(5), []byte("d")}
	for _, c := range []struct {
		record
		want string
	}{
		{&segment{letters: []letter{l}}, "01010102030173016901740809"},
		{&deadlines{{}, at(1)}, "01020001"},
		{&tail{1, 2}, "010102"},
		{&place{1, spans{{2, 3}, {7, 9}}, 4, []holding{{"s", "i", 1, spans{{5, 5}}}}, []refusal{{span{6, 7}, 1, at(2), at(3), at(4), true}}, 5, tenures{6, 7}},
			"01010202010402040101730169010105000106010102030401050607"},
		{&body{1, "s"}, "01010173"},
		{&deadLetter{toBob, tenures{3, 4}, at(5), 6, "r", true, l}, "010201030405060172010102030173016901740809"},
		{seen, "0102010304016b050164"},
		{&mark{store.Source{Peer: "p", Queue: toBob}, store.Position{Origin: "o", Seq: 3, Accepted: at(4)}}, "0101700201016f0304"},
		{&event{task.Event{Number: 2, Role: 1, State: 3, Time: at(4), News: true}, "k", []byte("d"), l}, "010201030401016b01640102030173016901740809"},
		{&seat{Seat: store.Seat{Name: "n", Tenure: 2, Leaving: true}}, "01016e0201"},
		{&seat{Seat: store.Seat{Name: "n", Registration: store.Registration{Revision: 1}}}, "01016e00000e" + hex.EncodeToString([]byte(`{"revision":1}`))},
		{&keyedValue{"k", []byte("v")}, "01016b0176"},
		{&declaration{[]byte("c"), 2}, "01020163"},
	} {
		assert.Equal(t, c.want, hex.EncodeToString(encode(c.record)), "%T", c.record)
	}
	assert.Equal(t,
		[]string{"data.mail.2.1.3", "state.task." + hash("t"), "data.event." + hash("t") + ".2", "data.step." + hash(`"t" 1 k`), "data.seen." + hash(".2.1.3.4.k"), "data.mark." + hash(".2.1.p")},
		[]string{queueKey(kindMail, toBob, 3), taskKey("t"), eventKey("t", 2), stepKey("t", task.ByAgent, "k"), seen.subject(), markKey(store.Source{Peer: "p", Queue: toBob})})
	assert.Equal(t, "ba7816bf8f01cfea414140de5dae2223", hash("abc"))
}
