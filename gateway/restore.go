package gateway

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/internal/backup"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// ErrAgentsMissing refuses a restore under settings that lack agents of the backup.
var ErrAgentsMissing = errors.New("the settings lack agents that the backup has")

// A BackupSummary says what a backup holds.
type BackupSummary = backup.Summary

// RestoreOptions adjust [Restore].
type RestoreOptions struct {
	// AllowRemoval makes a warning of [ErrAgentsMissing].
	AllowRemoval bool

	// Progress, if set, is called often: with a size of 0 while the backup is checked,
	// and then with its size while it is restored.
	Progress func(read BackupSummary, size int64)
}

// Restored is the outcome of [Restore].
type Restored struct {
	BackupSummary
	Warnings []string `json:"warnings,omitempty"` // of what to change before the first start
}

// Restore fills the settings' store, which must be empty and not in use, from a backup.
// It changes nothing unless the backup is whole. If it fails after that, no gateway
// starts on the store until it has been run again.
func Restore(ctx context.Context, settings *Settings, source io.Reader, log *slog.Logger, o RestoreOptions) (Restored, error) {
	if o.Progress == nil {
		o.Progress = func(BackupSummary, int64) {}
	}
	f := &forecast{Settings: settings, now: time.Now(), names: map[uai.ID]string{}}
	for _, a := range settings.Agents {
		f.names[uai.ID(a.ID)] = a.Name
	}
	var warnings []string
	summary, err := backup.Restore{
		Into:    settings.importer(log),
		Scratch: []string{settings.Store.Dir, filepath.Dir(settings.Store.Dir)},
		Inspect: f.inspect, Progress: o.Progress,
		Approve: func(header backup.Header) error {
			if err := f.removal(); err != nil && !o.AllowRemoval {
				return err
			}
			warnings = f.warnings(header)
			return nil
		},
	}.Run(ctx, source)
	return Restored{summary, warnings}, err
}

// A forecast is what a gateway's first start would do to a backup's contents.
type forecast struct {
	*Settings
	now   time.Time
	names map[uai.ID]string

	removed                  []string
	expired, failed, deleted int
	signed                   bool // there is something with a hop record
}

func (f *forecast) inspect(record store.Record) {
	past := func(t time.Time, limit Duration) bool { return f.now.Sub(t) > time.Duration(limit) }
	switch r := record.(type) {
	case store.SeatRecord:
		if r.Name != "" && !r.Leaving && f.names[r.Agent] != r.Name && !f.speaksFor(r.Agent, r.Name) {
			f.removed = append(f.removed, fmt.Sprintf("%s=%d", r.Name, r.Agent))
		}
	case store.MailRecord:
		if f.signed = true; past(r.Accepted, f.Limits.Retention) {
			f.expired++
		}
	case store.DeadRecord:
		f.signed = true
	case store.TaskRecord:
		if f.signed = true; r.State.Final() && past(r.Updated, f.Limits.TaskRetention) {
			f.deleted++
		} else if !r.State.Final() && past(r.Updated, f.Limits.TaskSilence) {
			f.failed++
		}
	}
}

func (f *forecast) removal() error {
	if len(f.removed) == 0 {
		return nil
	}
	return fmt.Errorf("%w, so the first start would end their mail and tasks: add %s", ErrAgentsMissing, strings.Join(f.removed, ", "))
}

func (f *forecast) warnings(header backup.Header) (warnings []string) {
	if err := f.removal(); err != nil {
		warnings = append(warnings, err.Error())
	}
	for _, aged := range []struct {
		count       int
		limit, fate string
	}{
		{f.expired, "retention", "make dead letters of waiting mail"},
		{f.failed, "task_silence", "fail open tasks"},
		{f.deleted, "task_retention", "delete finished tasks"},
	} {
		if aged.count > 0 {
			warnings = append(warnings, fmt.Sprintf("the first start will %s (%d), unless you raise limits.%s", aged.fate, aged.count, aged.limit))
		}
	}
	_, published, err := f.HopKeys()
	if err != nil {
		return append(warnings, err.Error())
	}
	var missing []byte
	for _, key := range header.HopKeys {
		if f.signed && !slices.Contains(published, key) {
			encoded, _ := certs.EncodePublicKey(ed25519.PublicKey(key[:])) // it takes any such key
			missing = append(missing, encoded...)
		}
	}
	if missing != nil {
		warnings = append(warnings, "the settings lack a hop key of the backup, and receivers refuse what they cannot verify: "+
			"save this in a file, and name that in provenance.retired:\n"+strings.TrimSpace(string(missing)))
	}
	return warnings
}
