package pebble

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSmallWritesDoNotGrowTheLog(t *testing.T) {
	dir := t.TempDir()
	s := keepOpen(t, options(dir, nil))
	sizes := map[int64]bool{}
	for i := range 5 {
		mustPut(t, s, fmt.Sprint(i))
		logs, err := filepath.Glob(filepath.Join(dir, "*.log"))
		require.NoError(t, err)
		info, err := os.Stat(logs[len(logs)-1])
		require.NoError(t, err)
		sizes[info.Size()] = true
	}
	assert.Len(t, sizes, 1)
}
