package cli

import (
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestVersionSaysWhatEachKindOfBuildRecords(t *testing.T) {
	checkout := func(modified string) []debug.BuildSetting {
		return []debug.BuildSetting{
			{Key: "vcs.revision", Value: "0123456789abcdef0123456789abcdef01234567"},
			{Key: "vcs.time", Value: "2026-12-01T09:30:00Z"}, {Key: "vcs.modified", Value: modified},
		}
	}
	const commit = " commit 0123456789ab of 2026-12-01T09:30:00Z"
	for _, c := range []struct {
		version  string
		settings []debug.BuildSetting
		want     string
	}{
		{"v1.2.3", checkout("false"), commit},
		{"v1.2.3+dirty", checkout("true"), commit + ", modified"},
		{"v1.2.3", nil, ""},
		{"v1.2.4-0.20261201093000-0123456789ab", nil, commit},
		{"(devel)", nil, ""},
	} {
		assert.Equal(t, "gateway "+c.version+" "+runtime.Version()+" "+runtime.GOOS+"/"+runtime.GOARCH+c.want,
			describeBuild(&debug.BuildInfo{Main: debug.Module{Version: c.version}, Settings: c.settings}).String())
	}
}
