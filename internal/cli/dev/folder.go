package dev

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/gateway"
	"github.com/uaigateway/uai-gateway/internal/cli/setup"
	"github.com/uaigateway/uai-gateway/internal/store/pebble"
	"github.com/uaigateway/uai-gateway/uai"
)

const (
	// callerName is the agent that the sidecar acts for.
	callerName = "caller"

	// recordFile marks a folder as one that this package has made, and may change.
	recordFile = "dev.json"

	// renewWithin is how soon a certificate of a folder that is used again must end for it to be renewed.
	renewWithin = 7 * 24 * time.Hour
)

// A folder has a gateway's files. They are those of "gateway init", and the record.
type folder struct {
	dir    string
	record record
}

// A record is what the next run needs to know beyond the settings.
type record struct {
	Servers    map[uai.ID]serverRecord `json:"servers"`
	Ontologies map[string]copyRecord   `json:"ontologies"` // by the name of the copy
}

// openFolder returns a folder that is missing, empty or from an earlier run. It changes nothing.
func openFolder(dir string) (*folder, error) {
	f := &folder{dir: filepath.Clean(dir), record: record{map[uai.ID]serverRecord{}, map[string]copyRecord{}}}
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		return f, nil
	} else if err != nil {
		return nil, fmt.Errorf("--dir: %w", err)
	}
	var found record
	text, err := os.ReadFile(f.path(recordFile))
	if err != nil || json.Unmarshal(text, &found, json.RejectUnknownMembers(true)) != nil || found.Servers == nil || found.Ontologies == nil {
		return nil, NotUsable{fmt.Errorf(`--dir: give a new or empty folder: %s has files, and no %s of "gateway dev"`, dir, recordFile)}
	}
	f.record = found
	return f, nil
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) settingsFile() string { return f.path(setup.SettingsFile) }

func (f *folder) load() (*gateway.Settings, error) {
	s, err := gateway.Load(f.settingsFile())
	if err != nil {
		return nil, NotUsable{err}
	}
	return s, nil
}

// earlierSettings returns the settings that an earlier run has left, or nil. It fails if a gateway is running on them.
func (f *folder) earlierSettings() (*gateway.Settings, error) {
	if _, err := os.Stat(f.settingsFile()); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	s, err := f.load()
	if err == nil && pebble.IsOpen(s.Store.Dir) {
		return nil, NotUsable{fmt.Errorf("--dir: another gateway is running on %s: stop that one, or give another folder", f.dir)}
	}
	return s, err
}

// create writes a new gateway that has only the caller, who may call any agent.
func (f *folder) create(listen gateway.Addresses, ontologies []ontology) error {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	plan := setup.Plan{Dir: f.dir, Listen: listen, Agents: []setup.Agent{{Name: callerName}}, Grants: []string{auth.ScopeSendAny}}
	for i, o := range ontologies {
		plan.Ontologies = append(plan.Ontologies, o.source)
		f.record.Ontologies[setup.OntologyFile(i)] = o.record()
	}
	if err := f.saveRecord(); err != nil { // first, so that a run which is cut short leaves a folder of its own
		return err
	}
	return setup.Init(plan)
}

// renew replaces the certificates that a run needs, if the folder has been lying for so long that they end.
func (f *folder) renew(log *journal) {
	report, err := setup.Renew(f.settingsFile(), setup.Renewal{All: true, Within: renewWithin})
	for _, line := range report.Changed {
		log.printf("%s", line)
	}
	if err != nil {
		log.printf("the certificates are not renewed: %v", err)
	}
}

func (f *folder) saveRecord() error {
	text, err := json.Marshal(f.record, json.Deterministic(true), jsontext.Multiline(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	return setup.WriteFile(f.path(recordFile), append(text, '\n'))
}
