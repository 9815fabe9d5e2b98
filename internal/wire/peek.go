package wire

import "google.golang.org/protobuf/encoding/protowire"

// LeadingID returns the ID of a stored envelope and the field that holds it, which is
// its first. Both are empty if it has none.
func LeadingID(stored []byte) (field, id []byte) {
	if len(stored) == 0 || uint64(stored[0]) != envelopeID<<3|delimits {
		return nil, nil
	}
	id, size := protowire.ConsumeBytes(stored[1:])
	if size < 0 {
		return nil, nil
	}
	return stored[:1+size], id
}

const envelopeTraceparent = 5

// TraceparentOf returns that of a stored envelope, without reading the rest.
func TraceparentOf(stored []byte) []byte {
	var err error
	for f := range fieldsOf(stored, &err) {
		if f.tag == envelopeTraceparent<<3|delimits {
			return f.content
		}
	}
	return nil
}
