package dev

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// maxNameSize leaves room for a number within the 63 bytes that a name may have.
const maxNameSize = 56

var (
	accents   = regexp.MustCompile(`[\p{Mn}'’]+`)
	notInName = regexp.MustCompile(`[^a-z0-9_]+`)
)

// nameFor returns a legal name for the agent whose card has a title, such as hello-world-agent for "Hello World Agent". It
// adds a number if the name is taken.
func nameFor(title string, taken func(name string) bool) string {
	plain := accents.ReplaceAllString(strings.ToLower(norm.NFKD.String(title)), "")
	base := strings.TrimLeft(notInName.ReplaceAllString(plain, "-"), "-_")
	base = cmp.Or(strings.TrimRight(base[:min(len(base), maxNameSize)], "-_"), "agent")
	name := base
	for n := 2; taken(name); n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}
