package wire

import "github.com/uaigateway/uai-gateway/provenance"

// CutLastHop splits a stored envelope into the hop record that ends it and all that comes before. It returns false
// if the envelope ends in anything else, or is damaged.
func CutLastHop(stored []byte) (before []byte, hop provenance.Hop, ok bool) {
	var last field
	var err error
	for f := range fieldsOf(stored, &err) {
		last = f
	}
	if err != nil || last.tag != envelopeHops<<3|delimits {
		return nil, hop, false
	}
	err = readHop(&hop, 1, last.content)
	return stored[:len(stored)-len(last.whole)], hop, err == nil
}

// PeekContent returns the message of a stored envelope and the data of each of its parts, as far as they can
// be read. They share the envelope's memory.
func PeekContent(stored []byte) (message []byte, parts [][]byte) {
	const envelopeParts, partData = 3, 3
	var err error
	for f := range fieldsOf(stored, &err) {
		switch f.tag {
		case envelopeMessage<<3 | delimits:
			message = f.content
		case envelopeParts<<3 | delimits:
			parts = append(parts, nil)
			for f := range fieldsOf(f.content, &err) {
				if f.tag == partData<<3|delimits {
					parts[len(parts)-1] = f.content
				}
			}
		}
	}
	return message, parts
}
