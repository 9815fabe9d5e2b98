package readable

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/uai"
)

// A Draft is a composed message, which has not been validated. It knows where in its source each slot was written.
type Draft struct {
	Message []byte

	file  string
	json  []byte // the source, unless that is YAML
	marks []mark // in order
}

// A mark ties the message's JSON from an offset on to the place that it was written from.
type mark struct {
	offset int
	at     position
}

// A flaw is a fault of the readable form with the class of its refusal. Any other error of a composer is [uai.Malformed].
type flaw struct {
	class uai.Class
	error
}

// leastPerValue is how many bytes each value of the readable form takes in a message, at least.
const leastPerValue = 4

// Compose turns a file of the readable form, in YAML or JSON, into a message, as docs/compose.md describes. An
// error starts with the file, and where it can with the line and the column.
func (v *Vocabulary) Compose(file string, source []byte, now time.Time) (*Draft, error) {
	c := composer{Vocabulary: v, Draft: Draft{file: file, json: bytes.TrimPrefix(source, []byte("\ufeff"))}, now: now}
	root, err := readJSON(c.json, len(source)) // YAML has most of JSON, but not all of its escapes and characters
	if err != nil {
		c.json = nil
		root, err = readYAML(file, source)
	}
	if err == nil {
		c.message(root, fileDefaults())
	}
	if c.err != nil {
		err = c.inFile(c.failed, c.err)
	}
	if err != nil && c.json == nil {
		err = withLikelyCause(err, source)
	}
	if err != nil {
		return nil, err
	}
	return &c.Draft, nil
}

// Translate turns the readable form in JSON into a message. Whatever the form leaves out is as in base, an encoded
// message. The form is held to the size limit too. A refusal's location is a JSON Pointer into the form.
func (v *Vocabulary) Translate(form, base []byte, limits uai.Limits, now time.Time) (*Draft, *uai.Error) {
	if fault := limits.CheckSize(len(form)); fault != nil {
		return nil, fault
	}
	if _, err := uai.Parse(base); err != nil {
		return nil, uai.Errorf(uai.Malformed, "Mend the message that gives the defaults: %v", err)
	}
	defer v.pacer.wait(v.caller, len(form))()
	root, err := readJSON(form, limits.Size/leastPerValue)
	if errors.Is(err, errTooManyValues) {
		return nil, limits.CheckSize(limits.Size + 1)
	}
	if err != nil {
		return nil, uai.Errorf(uai.Malformed, "Write the readable form as one JSON object in UTF-8, with no key twice: %.200s.", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	c := composer{Vocabulary: v, Draft: Draft{json: form}, now: now, maxSize: limits.Size}
	c.message(root, defaultsFrom(base))
	if c.err == nil {
		return new(c.Draft), nil
	}
	return nil, c.refusal()
}

// refusal returns a composer's error for the sender of a readable form in JSON.
func (c *composer) refusal() *uai.Error {
	if fault, isRefusal := errors.AsType[*uai.Error](c.err); isRefusal {
		c.place(fault, c.failed)
		return fault
	}
	known, _ := errors.AsType[flaw](c.err)
	fault := uai.Errorf(cmp.Or(known.class, uai.Malformed), "")
	c.place(fault, c.failed)
	where := "" // A2A's clients show only the sentence, so that says where, unless a field's label does
	if fault.Location != "" && !strings.HasPrefix(fault.Location, "/fields/") {
		where = " at " + escape(fault.Location)
	}
	fault.Revision = fmt.Sprintf("Mend the readable form%s: %v.", where, c.err)
	return fault
}

// source returns the place from which the slot at a location in the message was written.
func (d *Draft) source(location string) position {
	_, column := uai.Position(d.Message, location)
	offset := 0
	for range column - 1 {
		_, size := utf8.DecodeRune(d.Message[offset:])
		offset += size
	}
	after, _ := slices.BinarySearchFunc(d.marks, offset+1, func(m mark, offset int) int { return cmp.Compare(m.offset, offset) })
	return d.marks[max(after-1, 0)].at
}

// Blame returns a fault of the message with the place in the file that caused it.
func (d *Draft) Blame(fault *uai.Error) error { return d.inFile(d.source(fault.Location), fault) }

func (d *Draft) inFile(at position, err error) error {
	line, column := int(at.line), int(at.column)
	if d.json != nil {
		before := d.json[:at.offset]
		line, column = 1+bytes.Count(before, []byte("\n")), 1+utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])
	}
	return fmt.Errorf("%s:%d:%d: %w", d.file, line, column, err)
}

// Relocate points a refusal of a translated message at the readable form, which is all that its sender has seen. It
// leaves alone a refusal of the whole, the sender, the receiver or the act, whose location says what kind of refusal it is.
func (d *Draft) Relocate(fault *uai.Error) {
	if fault.Location >= uai.AtClaims && fault.Location < "/8" {
		d.place(fault, d.source(fault.Location))
	}
}

// place sets a refusal's location and value to those of a place in the JSON source.
func (d *Draft) place(fault *uai.Error, at position) {
	const most = 256
	cut := func(text string) string { return strings.Clone(strings.ToValidUTF8(text[:min(len(text), most)], "")) }
	decoder := jsontext.NewDecoder(bytes.NewBuffer(d.json))
	for decoder.InputOffset() <= int64(at.offset) {
		_, _ = decoder.ReadToken() // the source is valid, and has a value there
	}
	value, _ := jsontext.NewDecoder(bytes.NewBuffer(d.json[at.offset:])).ReadValue()
	fault.Location, fault.Value = cut(string(decoder.StackPointer())), cut(string(value))
}
