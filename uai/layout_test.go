package uai

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/require"
)

// checkLayout fails if layOut vouches for a text that the decoder refuses, or leaves an ordinary one to the decoder.
func checkLayout(t *testing.T, tape *tape, text string) {
	tape.text = text
	vouched, valid := tape.layOut() == wellFormed, jsontext.Value(text).IsValid()
	ordinary := !strings.Contains(text, "{") && !strings.Contains(text, `\u`) && strings.TrimRight(text, " \t\r\n") == text &&
		strings.Count(text, "[") <= maxNesting
	if vouched && !valid || !vouched && valid && ordinary {
		t.Fatalf("%q: layOut vouches for it: %t; the decoder accepts it: %t", text, vouched, valid)
	}
}

// eachText calls f with a prefix and each sequence of at most length pieces.
func eachText(prefix string, pieces []string, length int, f func(string)) {
	f(prefix)
	for i := 0; i < len(pieces) && length > 0; i++ {
		eachText(prefix+pieces[i], pieces, length-1, f)
	}
}

func TestLayOutVouchesOnlyForWhatTheDecoderAccepts(t *testing.T) {
	t.Parallel()
	var tape tape
	within := func(before, after string) func(string) {
		return func(text string) { checkLayout(t, &tape, before+text+after) }
	}
	eachText("", []string{"[", "]", ",", " ", "1", `"a"`, "null", "{", "}", ":"}, 5, within("", ""))
	eachText("", []string{"[", "]", ",", "1", `""`}, 7, within("", ""))
	eachText("", strings.Split("01-+.eE", ""), 6, within("[", "]"))
	eachText("", []string{"true", "false", "null", "nul", "e", "\x00", "\x7f", "\t", "\f"}, 3, within("[", "]"))
	inStrings := []string{`"`, `\`, "n", "x", "u", "d800", "\x1f", "\x7f", "\x80", "\x9f", "\xa0", "\xc1", "\xc2", "\xe0", "\xed", "\xef", "\xf0"}
	eachText("", inStrings, 4, within(`["`, `",1]`))
	eachText("", inStrings, 3, within(`"`, ""))
}

func TestALoneDigitIsReadAsParseIDReadsIt(t *testing.T) {
	t.Parallel()
	for r := range rune(0x10010) {
		id, err := ParseID(string(r))
		digit, size := loneDigit(string(r) + `",1]`)
		if err != nil || r == '"' || r == '\\' {
			require.Zero(t, size, "%U", r)
		} else if ID(digit) != id || size != utf8.RuneLen(r)+1 && utf8.ValidRune(r) {
			t.Fatalf("%U is read as digit %d of size %d", r, digit, size)
		}
	}
}

func FuzzLayOut(f *testing.F) {
	f.Add(`["\"", "ŵ",[[-0.5e+3,"畳\n"],true,null],[]]`)
	f.Fuzz(func(t *testing.T, text string) { checkLayout(t, new(tape), text) })
}
