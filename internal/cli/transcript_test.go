package cli

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/provenance"
)

func texts(all ...string) (parts []provenance.Part) {
	for _, text := range all {
		parts = append(parts, provenance.TextPart(text))
	}
	return parts
}

func whole(id string, all ...string) []provenance.Part {
	return provenance.Artifact{ID: id}.Of(texts(all...)...)
}

func more(id, text string) []provenance.Part {
	return provenance.Artifact{ID: id, Append: true}.Of(texts(text)...)
}

func TestCallPrintsWhatTheAgentMeant(t *testing.T) {
	t.Parallel()
	type events = [][]provenance.Part
	const working, completed = "task T: working\n", "task T: completed\n"
	data := provenance.Artifact{ID: "a", Append: true}.Of(provenance.JSONPart([]byte(`{"n":1}`)), provenance.Part{Kind: provenance.File, URL: "https://x"})
	for name, c := range map[string]struct {
		events                   events
		words                    []provenance.Part
		fails                    bool
		stdout, stderr, terminal string // an empty one is not checked
	}{
		"chunks": {
			events: events{whole("a", "Hel"), more("a", "lo"), more("a", " you\n"), provenance.Artifact{ID: "a", Append: true, Last: true}.Of()},
			stdout: "Hello you\n", stderr: working + completed, terminal: working + "Hello you\n" + completed,
		},
		"the whole once more":      {events: events{whole("a", "Hel"), more("a", "lo"), whole("a", "Hel", "lo")}, words: texts("Hello"), stdout: "Hello\n"},
		"all so far, each time":    {events: events{whole("a", "He"), whole("a", "Hello")}, stdout: "Hello\n", terminal: working + "Hello\n" + completed},
		"parts of their own":       {events: events{whole("a", "one", "two")}, words: texts("done", "bye"), stdout: "one\ntwo\ndone\nbye\n"},
		"a stream that was stored": {events: events{whole("a", "one", " two", "fold")}, stdout: "one twofold\n"},
		"data and files":           {events: events{whole("a", "see"), data, more("a", "there")}, stdout: "see\n{\"n\":1}\nhttps://x\nthere\n"},
		"a draft": {
			events: events{whole("a", "draft"), whole("a", "final")},
			stdout: "final\n", terminal: working + "draft\ntask T: the agent has replaced the artifact \"a\"\nfinal\n" + completed,
		},
		"artifacts by turns": {
			events: events{whole("a", "1"), whole("b", "x"), more("a", "2"), more("b", "y")},
			stdout: "12\nxy\n", terminal: working + "1\nx\n2\ny\n" + completed,
		},
		"a streamed message": {
			events: events{texts("ANS"), texts("WER")}, words: texts("ANS", "WER"),
			stdout: "ANSWER\n", terminal: "task T: working: ANSWER\n" + completed,
		},
		"progress": {
			events: events{texts("one moment"), texts("almost there\ntask T: failed"), whole("a", "42")},
			stdout: "42\n", stderr: "task T: working: one moment\ntask T: working: almost there\n  task T: failed\n" + completed,
		},
		"a failure after some text": {
			events: events{whole("a", "Hel"), more("a", "l")}, words: texts("Broken."), fails: true,
			stdout: "Hell\nBroken.\n", terminal: working + "Hell\nBroken.\ntask T: failed\n",
		},
		"control sequences, also across chunks": {
			events: events{texts("\x1b[2J"), whole("a", "a\x1b"), more("a", "[2J\u009b\r"), more("a", "\nb\r"), more("a", "c")},
			stdout: "a\\u001b[2J\\u009b\r\nb c\n", stderr: "task T: working: \\u001b[2J\n" + completed,
		},
	} {
		run := func(stdout, stderr io.Writer, terminal bool) {
			out, end := newTranscript("T", newScreen(stdout, stderr), terminal), provenance.Completed
			out.hold = time.Hour
			for _, parts := range c.events {
				require.NoError(t, out.event(provenance.Working, parts, true))
			}
			if c.fails {
				end = provenance.Failed
			}
			require.NoError(t, out.conclude(end, c.words))
			out.close()
		}
		var stdout, stderr, terminal strings.Builder
		run(&stdout, &stderr, false)
		run(&terminal, &terminal, true)
		for want, got := range map[string]string{c.stdout: stdout.String(), c.stderr: stderr.String(), c.terminal: terminal.String()} {
			if want != "" {
				assert.Equal(t, want, got, name)
			}
		}
	}
}

func TestCallWritesTextToAPipeBeforeTheTaskEnds(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var stdout strings.Builder
		out := newTranscript("T", newScreen(&stdout, io.Discard), false)
		out.recall(provenance.Assemble([]provenance.Chunk{{Artifact: provenance.Artifact{ID: "a"}, Parts: texts("earlier ")}}))
		require.NoError(t, out.event(provenance.Working, nil, true))
		assert.Empty(t, stdout.String())
		require.NoError(t, out.event(provenance.Working, provenance.Artifact{ID: "a", Append: true, Last: true}.Of(texts("turn")...), true))
		require.NoError(t, out.event(provenance.Working, whole("b", "first"), true))
		assert.Equal(t, "earlier turn", stdout.String())
		time.Sleep(draftTime)
		synctest.Wait()
		assert.Equal(t, "earlier turn\nfirst", stdout.String())
		require.NoError(t, out.event(provenance.Working, whole("b", "first and more"), true))
		out.close()
		assert.Equal(t, "earlier turn\nfirst and more\n", stdout.String())
	})
}
