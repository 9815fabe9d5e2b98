package gatewaytest

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/testkit/messagetest"
)

// TypedSkill is a line for an agent's entry. Its skill takes seats, which it requires, a price, a class and a fare, and gives a booking.
const TypedSkill = "skills: [{id: book_flight, relations: [610, 611, 612, 619], required: [610], gives: [620]}]"

// WithTypes gives a hub [messagetest.TypedOntology], after any replacements of one text by another in that.
func WithTypes(t testing.TB, replacements ...string) Edit {
	t.Helper()
	file := filepath.Join(t.TempDir(), "typed.yaml")
	require.NoError(t, os.WriteFile(file, []byte(strings.NewReplacer(replacements...).Replace(messagetest.TypedOntology)), 0o600))
	return Replacing("\nontologies: [", "\nontologies: ["+strconv.Quote(file)+", ")
}
