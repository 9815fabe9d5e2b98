package yamlfile_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/uaigateway/uai-gateway/internal/encoding/yamlfile"
)

type Quota struct {
	Rate string `yaml:"rate"`
}

type agent struct {
	ID     string   `yaml:"id"`
	Grants []string `yaml:"grants"`
	Limits *Quota   `yaml:"limits"`
}

type settings struct {
	Name   string  `yaml:"name"`
	Agents []agent `yaml:"agents"`
	Limits struct {
		Retention string `yaml:"retention"`
		Quota     `yaml:",inline"`
	} `yaml:"limits"`
}

const sample = "name: café # é\nagents:\n  - id: 7\n    grants: [a, \"b\"]\nlimits:\n  rate: 5\n"

func decode(text string) (s settings, err error) {
	f, err := yamlfile.Parse("f.yaml", []byte(text))
	if err == nil {
		err = f.Decode(&s)
	}
	return s, err
}

func encode(t *testing.T, e encoding.Encoding, text string) string {
	encoded, err := e.NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func TestAFileMeansTheSameAsEditorsSaveIt(t *testing.T) {
	want := settings{Name: "café", Agents: []agent{{ID: "7", Grants: []string{"a", "b"}}}}
	want.Limits.Rate = "5"
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	for form, text := range map[string]string{
		"plain":                   sample,
		"CRLF":                    crlf,
		"a byte-order mark":       "\uFEFF" + crlf,
		"UTF-16LE":                encode(t, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), crlf),
		"UTF-16BE":                encode(t, unicode.UTF16(unicode.BigEndian, unicode.UseBOM), sample),
		"a comment in Latin-1":    strings.Replace(sample, "# é", "# \xe9", 1),
		"tabs after colons":       strings.ReplaceAll(sample, ": ", ":\t"),
		"tabs after commas":       strings.ReplaceAll(sample, ", ", ",\t"),
		"tabs after dashes":       strings.ReplaceAll(sample, "- ", "-\t"),
		"tabs on blank lines":     strings.ReplaceAll(sample, "\n", "\n\t\n"),
		"a version of YAML":       "# settings\n%YAML 1.2\n---\n" + sample,
		"no spaces after colons":  `{name:"café", agents:[{id:7, grants:[a, b]}], limits:{rate:5}}`,
		"tabs at the end of line": strings.ReplaceAll(sample, "\n", "\t\n"),
	} {
		got, err := decode(text)
		require.NoError(t, err, form)
		assert.Equal(t, want, got, form)
	}
}

func TestAValueIsReadAsTyped(t *testing.T) {
	for typed, want := range map[string]string{
		"007":                   "007",
		"no":                    "no",
		":7443":                 ":7443",
		"https://a/b?c=d":       "https://a/b?c=d",
		"Yes! a\u2028b\x7f":     "Yes! a\u2028b\x7f",
		`"a\/b\\/\ud83d\ude00"`: `a/b\/😀`,
		`'a\/b, c:[d]'`:         `a\/b, c:[d]`,
	} {
		got, err := decode("{name: " + typed + "}")
		require.NoError(t, err, typed)
		assert.Equal(t, want, got.Name)
	}
}

func TestAliasesCannotMultiplyWithoutBound(t *testing.T) {
	text := "agents:\n  - &a0 {}\n"
	for i := range 40 {
		text += fmt.Sprintf("  - &a%d {<<: [*a%d, *a%d]}\n", i+1, i, i)
	}
	_, err := decode(text)
	assert.ErrorContains(t, err, "aliases make this file longer than")
}

func TestAnotherEncodingIsNamed(t *testing.T) {
	for _, e := range []encoding.Encoding{
		charmap.Windows1252, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
	} {
		_, err := decode(encode(t, e, sample))
		require.EqualError(t, err, "f.yaml:1: this is not UTF-8: save the file as that", e)
	}
	// Windows PowerShell's >> appends UTF-16 to any file.
	_, err := decode(sample + encode(t, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), "  retention: 3d\r\n"))
	require.ErrorContains(t, err, "f.yaml:7: this is not UTF-8")
}

func TestASlipIsToldWithItsLineAndWhatToChange(t *testing.T) {
	for _, c := range []struct{ right, wrong, want string }{
		{"name", "naame", `1: unknown field "naame": did you mean "name"?`},
		{"name", "NAME", `1: unknown field "NAME": did you mean "name"?`},
		{"grants", "grant", `4: unknown field "grant": did you mean "grants"?`},
		{"rate", "rates", `6: unknown field "rates": did you mean "rate"?`},
		{"- id: 7", "- &a {id: 7, limits: {rat: 1}}\n  - id: 8", `3: unknown field "rat": did you mean "rate"?`},
		{"  rate", "rate", `6: unknown field "rate": did you mean agents.limits.rate or limits.rate? Move or indent it there`},
		{"id", "ca", `3: unknown field "ca": the keys here are grants, id, limits`},
		{"  rate", "\trate", "6: replace the tab with spaces"},
		{"    grants", "  \tgrants", "4: replace the tab with spaces"},
		{"- id: 7", `- {id:"7"8}` + "\n  - id: 8", `3: unknown field "id:\"7\"8": the keys here are grants, id, limits`},
		{"café", "! café", "1: remove the tag, or put a value that starts with ! in quotes"},
		{"[a, ", "[*a, ", "4: unknown anchor 'a' referenced"},
		{"[a, ", "&a [*a, ", "4: move *a out of the value that it stands for"},
		{`"b"`, `"b`, "4: found unexpected end of stream"},
		{"rate: 5", "rate: 5\n  rate: 6", `7: mapping key "rate" already defined at [6:3]`},
		{"rate: 5", "<<: {rate: 5}\n  rate: 6", `7: duplicate key "rate"`},
		{"name: café # é", "name:café", `1: write this as "key: value", with a space after the colon`},
		{"  rate: 5", "  rate: 5\nretention = 3d", `7: write this as "key: value", with a space after the colon`},
		{"    grants", "   grants", "4: indent this line like its neighbours"},
		{"    grants", "     grants", `3: indent the next line less, or put a value that has ": " in quotes`},
		{"café", "a: b", `1: indent the next line less, or put a value that has ": " in quotes`},
	} {
		for _, lineEnd := range []string{"\n", "\r\n"} {
			_, err := decode(strings.ReplaceAll(strings.Replace(sample, c.right, c.wrong, 1), "\n", lineEnd))
			assert.EqualError(t, err, "f.yaml:"+c.want, c.wrong)
		}
	}
}

func TestAppendKeepsTheRestOfTheFile(t *testing.T) {
	for before, after := range map[string]string{
		"k: [a] # why\n":        "k: [a, X] # why\n",
		"k: []":                 "k: [X]",
		"k: [\n  a, # one\n]\n": "k: [\n  a, # one\n X]\n",
		"{é: \"ü\\n\", k: ['a''s', \"b\\\"\"]}": "{é: \"ü\\n\", k: ['a''s', \"b\\\"\", X]}",
		"{a: b}":                        "{a: b, k: [X]}",
		"{a:[&b b], k:[*b, ']' # ]\n]}": "{a:[&b b], k:[*b, ']' # ]\n, X]}",
		"# top\nk:\n  - a # one\n\n  - b\n\n# c\nc: d\n": "# top\nk:\n  - a # one\n\n  - b\n  - X\n\n# c\nc: d\n",
		"k:\n- a: 1\n  b:\n  - 2\nc: d":                  "k:\n- a: 1\n  b:\n  - 2\n- X\nc: d",
		"k:\n  - a":                                      "k:\n  - a\n  - X",
		"k:\n  - \"a\nb\"\nc: d":                         "k:\n  - \"a\nb\"\n  - X\nc: d",
		"k:\n- a: 'b\n\n# c'\n# d\n":                     "k:\n- a: 'b\n\n# c'\n- X\n# d\n",
		"k:\n- 'a\nb'\n-\n  c\nd: e":                     "k:\n- 'a\nb'\n-\n  c\n- X\nd: e",
		"k:\n- a\n-\nc: d":                               "k:\n- a\n-\n- X\nc: d",
		"{k: [a:b]}":                                     "{k: [a:b, X]}",
		"a: b\nc: d\n":                                   "a: b\nk: [X]\nc: d\n",
	} {
		for _, lineEnd := range []string{"\n", "\r\n"} {
			f, err := yamlfile.Parse("f.yaml", []byte(strings.ReplaceAll(before, "\n", lineEnd)))
			require.NoError(t, err)
			insertion, err := f.Top().Append("k", "X")
			require.NoError(t, err)
			assert.Equal(t, strings.ReplaceAll(after, "\n", lineEnd), string(f.With(insertion)))
		}
	}
}

func TestAppendLeavesASharedListAlone(t *testing.T) {
	for _, text := range []string{"a: &x [b]\nk: *x", "k: &x [b]\na: *x"} {
		f, err := yamlfile.Parse("f.yaml", []byte(text))
		require.NoError(t, err)
		_, err = f.Top().Append("k", "X")
		assert.ErrorContains(t, err, "by hand")
	}
}

func TestReplaceKeepsTheRestOfTheFile(t *testing.T) {
	for before, after := range map[string][2]string{
		"k: [é, b] # why\n":            {"k: [X] # why\n", "k: [] # why\n"},
		"a: b\rk: [c]\r":               {"a: b\nk: [X]\n", "a: b\nk: []\n"}, // a lone carriage return ends a line
		"k:\n- a\n- b\n# c\nc: d\n":    {"k:\n- X\n# c\nc: d\n", "k:\n  []\n# c\nc: d\n"},
		"k: # why\n  - a # one\n  - b": {"k: # why\n  - X", "k: # why\n    []"},
		"{a: b}":                       {"{a: b, k: [X]}", "{a: b, k: []}"},
	} {
		f, err := yamlfile.Parse("f.yaml", []byte(before))
		require.NoError(t, err)
		for i, item := range []string{"X", ""} {
			insertion, err := f.Top().Replace("k", item)
			require.NoError(t, err)
			assert.Equal(t, after[i], string(f.With(insertion)))
			_, err = yamlfile.Parse("f.yaml", f.With(insertion))
			assert.NoError(t, err)
		}
	}
}

func TestSetReplacesOneValueHoweverItIsQuoted(t *testing.T) {
	t.Parallel()
	for before, after := range map[string]string{
		"name: old # é\n":                     "name: new # é\n",
		"{é: 1, name: http://h:1/x, b: 2}\n":  "{é: 1, name: new, b: 2}\n",
		`{name: "a \" b", b: "c"}` + "\r\n":   `{name: new, b: "c"}` + "\r\n",
		"{name: 'it''s', b: 'c'}\n":           "{name: new, b: 'c'}\n",
		"name: &shared old\nother: *shared\n": "",
		"name: >-\n  old\n":                   "",
		"name: two\n  lines\n":                "",
	} {
		f, err := yamlfile.Parse("f.yaml", []byte(before))
		require.NoError(t, err)
		insertion, err := f.Top().Key("name").Set("new")
		if after == "" {
			require.ErrorContains(t, err, "by hand", before)
			continue
		}
		require.NoError(t, err, before)
		assert.Equal(t, after, string(f.With(insertion)))
	}
}
