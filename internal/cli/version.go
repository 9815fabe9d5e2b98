package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/mod/module"
)

// A build is what the Go toolchain recorded in the program.
type build struct {
	Version  string    `json:"version"`
	Commit   string    `json:"commit,omitempty"`
	Time     time.Time `json:"time,omitzero"` // of the commit
	Modified bool      `json:"modified"`      // the checkout had changes on top
	Go       string    `json:"go"`
	Platform string    `json:"platform"`
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "version", Short: "Print the version, and the commit that it was built from", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			info, _ := debug.ReadBuildInfo()
			b := describeBuild(cmp.Or(info, new(debug.BuildInfo)))
			return outputOf(cmd).result(b, "%s", b)
		},
	}
	addJSONFlag(cmd)
	return cmd
}

// describeBuild finds the commit in the settings of a build from a checkout. "go install"
// of a module records only a version, which names its commit unless it is a tag.
func describeBuild(info *debug.BuildInfo) build {
	b := build{Version: cmp.Or(info.Main.Version, "(devel)"), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if module.IsPseudoVersion(b.Version) {
		b.Commit, _ = module.PseudoVersionRev(b.Version)
		b.Time, _ = module.PseudoVersionTime(b.Version)
	}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "vcs.revision":
			b.Commit = setting.Value
		case "vcs.time":
			b.Time, _ = time.Parse(time.RFC3339, setting.Value) // zero leaves it out
		case "vcs.modified":
			b.Modified = setting.Value == "true"
		}
	}
	return b
}

func (b build) String() string {
	text := fmt.Sprintf("gateway %s %s %s", b.Version, b.Go, b.Platform)
	if b.Commit != "" {
		text += fmt.Sprintf(" commit %.12s", b.Commit)
	}
	if !b.Time.IsZero() {
		text += " of " + b.Time.UTC().Format(time.RFC3339)
	}
	if b.Modified {
		text += ", modified"
	}
	return text
}
