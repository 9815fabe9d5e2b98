//go:build unix

package cli

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABackupIsPrivateAndHasItsNameOnlyWhenComplete(t *testing.T) {
	dir := t.TempDir()
	name, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	require.NoError(t, errors.Join(os.WriteFile(name, []byte("earlier"), 0o644), os.Symlink("file", link))) //nolint:gosec // to see it change
	holds := func(want string, mode fs.FileMode) {
		t.Helper()
		text, readErr := os.ReadFile(name)
		info, statErr := os.Stat(name)
		require.NoError(t, errors.Join(readErr, statErr))
		assert.Equal(t, want, string(text))
		assert.Zero(t, info.Mode()&^mode)
	}
	for _, outcome := range []error{errors.New("broken off"), nil} {
		require.ErrorIs(t, writePrivately(link, nil, func(to io.Writer) error {
			_, err := io.WriteString(to, "later")
			holds("earlier", 0o644)
			return errors.Join(err, outcome)
		}), outcome)
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Len(t, entries, 2)
	}
	holds("later", 0o600)
}
