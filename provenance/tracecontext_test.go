package provenance_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/provenance"
)

const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

// numberedMembers returns a list of so many members.
func numberedMembers(count int) string {
	members := make([]string, count)
	for i := range members {
		members[i] = fmt.Sprintf("k%d=v", i)
	}
	return strings.Join(members, ",")
}

// sizedMember returns a member of so many bytes.
func sizedMember(key string, size int) string {
	return key + "=" + strings.Repeat("v", size-len(key)-1)
}

func TestAListLosesWholeMembersInAHeaderAndIsRefusedInAnEnvelope(t *testing.T) {
	long, short := sizedMember("l", 200)+","+sizedMember("m", 200), sizedMember("a", 128)+","+sizedMember("b", 128)+","+sizedMember("c", 128)
	const same = "the same"
	for _, c := range []struct{ name, given, want string }{
		{"tracestate", "z=1, t@v= a b ,a=1", same},
		{"tracestate", numberedMembers(32), same},
		{"tracestate", numberedMembers(33), numberedMembers(32)},
		{"tracestate", "a=1,B=2,c,d=,e=é,f=1=2,g=\r\n,h=\t1, a=2,z=9", "a=1,z=9"},
		{"tracestate", long + "," + sizedMember("a", 110), same},
		{"tracestate", long + "," + sizedMember("a", 111), sizedMember("l", 200) + "," + sizedMember("a", 111)},
		{"tracestate", long + "," + short + "," + sizedMember("d", 128), short},
		{"baggage", "z = Am%C3%A9lie;p;q=1, a=,z=x=y+", same},
		{"baggage", numberedMembers(64), same},
		{"baggage", numberedMembers(65), numberedMembers(64)},
		{"baggage", sizedMember("a", 8188) + ",b=1", same},
		{"baggage", sizedMember("a", 8189) + ",b=1", sizedMember("a", 8189)},
		{"baggage", sizedMember("a", 8193) + ",b=1", "b=1"},
		{"baggage", "a=1,b,=c,d=é,e=a b,f=%,g=\"1\",h=1\r\n,\u00a0i=1,j=\x00,k=\xff,z=9", "a=1,z=9"},
	} {
		header := http.Header{"Traceparent": {traceparent}}
		for member := range strings.SplitSeq(c.given, ",") {
			header.Add(c.name, member)
		}
		read := provenance.ReadTraceContext(header.Values)
		e := provenance.Envelope{Traceparent: traceparent, Baggage: c.given}
		if c.name == "tracestate" {
			e.Tracestate, e.Baggage = c.given, ""
		}
		if c.want == same {
			assert.Equal(t, e.TraceContext(), read)
			assert.Nil(t, e.Check(0), "and it does not count in the envelope's size")
			continue
		}
		assert.Equal(t, map[string]string{"traceparent": traceparent, c.name: c.want}, maps.Collect(read.Headers()))
		require.NotNil(t, e.Check(0), c.given)
		assert.Contains(t, e.Check(0).Revision, c.name)
	}
}

func TestOnlyBaggageGoesWithoutOneGoodTraceparent(t *testing.T) {
	for _, parents := range [][]string{nil, {"broken"}, {traceparent, traceparent}} {
		header := http.Header{"Traceparent": parents, "Tracestate": {"a=1"}, "Baggage": {"", "b=2, ,"}}
		assert.Equal(t, provenance.TraceContext{Baggage: "b=2"}, provenance.ReadTraceContext(header.Values))
	}
}

func TestWhateverIsReadIsTakenAndIsPrintable(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // seeded, so that a failure repeats
	pieces := []string{"a=1", "b=2", "c", "=", ",", ",", ",", ";", " ", "\t", "\n", "\r", "\u0085", "\xff", "%", "%0A", strings.Repeat("x", 200)}
	for range 3000 {
		var list strings.Builder
		for range random.IntN(30) {
			list.WriteString(pieces[random.IntN(len(pieces))])
		}
		read := provenance.ReadTraceContext(http.Header{"Traceparent": {traceparent}, "Tracestate": {list.String()}, "Baggage": {list.String()}}.Values)
		require.Nil(t, read.Check(), "%q", &list)
		for _, value := range read.Headers() {
			require.Regexp(t, `^[!-~]([ -~]*[!-~])?$`, value)
		}
	}
}
