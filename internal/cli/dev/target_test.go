package dev

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/settings"
)

func TestAServerIsReadAsUsersTypeIt(t *testing.T) {
	t.Parallel()
	for arg, want := range map[string]string{
		"9999":                   " http://localhost:9999",
		":9999/":                 " http://localhost:9999/",
		"w=9999/a2a":             "w http://localhost:9999/a2a",
		"localhost:9999?key=a=b": " http://localhost:9999?key=a=b",
		"w=127.0.0.1:9999/?k=v":  "w http://127.0.0.1:9999/?k=v",
		"http://0.0.0.0:9999":    " http://localhost:9999",
		"http://:9999":           " http://localhost:9999",
		"[::1]:9999":             " http://[::1]:9999",
		"HTTP://localhost#top":   " http://localhost",
		"weather.example/v1":     " https://weather.example/v1",
		"9=9":                    "9 http://localhost:9",
	} {
		targets, err := ParseTargets([]string{arg})
		require.NoError(t, err, arg)
		assert.Equal(t, want, targets[0].Name+" "+targets[0].URL.String())
	}
	for args, advice := range map[string]string{
		"weather 9999":           "NAME=URL",
		"weather=":               "NAME=URL",
		"localhost:":             "NAME=URL",
		"99999":                  "a port from 1 to 65535",
		"my.agent=9999":          "is not a name",
		"Caller=9999":            "another name",
		"a=9999 A=9998":          "a name of its own",
		"http://weather.example": "use https",
		"me:secret@localhost:9":  "credentials",
	} {
		_, err := ParseTargets(strings.Fields(args))
		assert.ErrorContains(t, err, advice, args)
	}
}

func TestACardsNameBecomesALegalAndFreeOne(t *testing.T) {
	t.Parallel()
	var taken []string
	long := strings.Repeat("a", maxNameSize)
	for _, c := range [][2]string{
		{"Hello World Agent", "hello-world-agent"}, {"hello, world! (agent)", "hello-world-agent-2"},
		{"Zoë’s Café", "zoes-cafe"}, {"_travel_desk/../", "travel_desk"}, {"天气", "agent"}, {"", "agent-2"},
		{long + long, long}, {long + " b", long + "-2"},
	} {
		name := nameFor(c[0], func(name string) bool { return slices.Contains(taken, name) })
		assert.Equal(t, c[1], name)
		require.NoError(t, settings.CheckName(name))
		taken = append(taken, name)
	}
}
