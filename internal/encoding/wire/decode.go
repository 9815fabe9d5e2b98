package wire

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/uaigateway/uai-gateway/uai"
)

const (
	// MaxLinkEntries bounds the entries of a frame from a peer, as [CountLinkEntries] counts them. It is more than the texts that a
	// frame between gateways can hold, at two bytes for each, together with [MaxLinkParts] and the envelope that fills it up.
	MaxLinkEntries = FrameSize

	// MaxLinkParts is how many parts the envelopes of one batch may have.
	MaxLinkParts = 8192

	// messageWeight is how many entries a protobuf message counts as on a link to a peer: it takes the memory of that many texts.
	messageWeight = 16

	// FrameSlack is what a frame may have on top of its largest envelope: a frame that was
	// nearly full and the IDs and framing of all that is in it, or a refusal of each
	// delivery that a stream can hold.
	FrameSlack = 3 * FrameSize

	// maxNesting allows for JSON as protobuf, in which a level is two or three messages.
	maxNesting = 300
)

// What one entry takes in memory once it is decoded, at most.
const (
	EntrySize     = 256
	LinkEntrySize = EntrySize / messageWeight
)

// CountEntries counts the elements of all repeated fields and maps in encoded. Call it before [Unmarshal] of untrusted
// protobuf, since an entry can take two bytes on the wire and a hundred times that in memory. It refuses a count above most.
func CountEntries(encoded []byte, message proto.Message, most int) (int, *uai.Error) {
	return countUpTo(encoded, message, most, 1)
}

// CountLinkEntries is [CountEntries] for what a peer sends, where most is a [LinkWeight].
func CountLinkEntries(encoded []byte, message proto.Message, most int) (int, *uai.Error) {
	return countUpTo(encoded, message, most, messageWeight)
}

// DecodeLink is [CountLinkEntries] and then [Unmarshal].
func DecodeLink(encoded []byte, message proto.Message, most int) *uai.Error {
	if _, fault := CountLinkEntries(encoded, message, most); fault != nil {
		return fault
	}
	return Unmarshal(encoded, message)
}

// LinkWeight returns how many entries a peer's [CountLinkEntries] will count in a message.
func LinkWeight(message proto.Message) int {
	encoded, _ := proto.Marshal(message) // what fails is not sent either
	return countEntries(encoded, message.ProtoReflect().Descriptor(), MaxLinkEntries, maxNesting, messageWeight)
}

func countUpTo(encoded []byte, message proto.Message, most, weight int) (int, *uai.Error) {
	count := countEntries(encoded, message.ProtoReflect().Descriptor(), most, maxNesting, weight)
	if count > most {
		return 0, uai.Errorf(uai.LimitExceeded, "Put at most %d envelopes, parts, tags and values into one request, nested at most %d deep.",
			most/weight, maxNesting/3)
	}
	return count, nil
}

var knownFields = proto.UnmarshalOptions{DiscardUnknown: true}

// Unmarshal reads a request, which may be a [*Request]. It leaves out the fields that this version does not know.
func Unmarshal(encoded []byte, message proto.Message) *uai.Error {
	var err error
	if request, ok := message.(*Request); ok {
		err = request.unmarshal(encoded)
	} else {
		err = knownFields.Unmarshal(encoded, message)
	}
	if err != nil {
		return uai.Errorf(uai.Malformed, "Send the request as protobuf, with its strings in UTF-8.")
	}
	return nil
}

// countEntries counts the elements of repeated fields and maps, until they are
// more than most or nest too deep. A message counts as weight of them. The only packed
// fields are of varints.
func countEntries(encoded []byte, message protoreflect.MessageDescriptor, most, depth, weight int) (count int) {
	if depth == 0 {
		return most + 1
	}
	fields := message.Fields()
	for len(encoded) > 0 && count <= most {
		number, wireType, tagSize := protowire.ConsumeTag(encoded)
		if tagSize < 0 {
			break
		}
		size := protowire.ConsumeFieldValue(number, wireType, encoded[tagSize:])
		if size < 0 {
			break
		}
		value, field := encoded[tagSize:tagSize+size], fields.ByNumber(number)
		encoded = encoded[tagSize+size:]
		if field == nil {
			continue
		}
		if field.IsList() && field.Message() != nil {
			count += weight
		} else if field.IsList() || field.IsMap() {
			count++
		}
		if wireType != protowire.BytesType {
			continue
		}
		if content, _ := protowire.ConsumeBytes(value); field.Message() != nil {
			count += countEntries(content, field.Message(), most, depth-1, weight)
		} else if field.IsPacked() {
			count += countVarints(content) - 1
		}
	}
	return count
}

func countVarints(packed []byte) (count int) {
	for _, b := range packed {
		if b < 0x80 {
			count++
		}
	}
	return max(count, 1)
}
