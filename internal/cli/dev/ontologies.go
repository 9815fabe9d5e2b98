package dev

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/gateway"
	"github.com/uaigateway/uai-gateway/internal/cli/setup"
	"github.com/uaigateway/uai-gateway/internal/settings/secrets"
	"github.com/uaigateway/uai-gateway/internal/settings/watch"
	"github.com/uaigateway/uai-gateway/uai"
)

// An ontology is one of the user's files. The gateway reads a copy in its own folder, so that the folder can run by itself.
type ontology struct {
	*uai.Ontology
	source string
	text   []byte
}

// A copyRecord says where the copy of an ontology came from, and what it held then.
type copyRecord struct {
	Source string `json:"source"`
	SHA256 string `json:"sha256"`
}

func digest(text []byte) string { return fmt.Sprintf("%x", sha256.Sum256(text)) }

func (o ontology) record() copyRecord {
	source, _ := filepath.Abs(o.source) // it fails only without a working folder
	return copyRecord{source, digest(o.text)}
}

// readOntologies reads and checks the user's files, so that an error names their lines and not those of the copies.
func readOntologies(files []string) ([]ontology, error) {
	all, parsed := make([]ontology, len(files)), make([]*uai.Ontology, len(files))
	for i, file := range files {
		if err := secrets.RefuseSpecialFiles(file); err != nil { // it is read again after each edit
			return nil, err
		}
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		if parsed[i], err = uai.ParseOntology(file, text); err != nil {
			return nil, NotUsable{err}
		}
		all[i] = ontology{parsed[i], file, text}
	}
	if _, err := uai.NewRegistry(parsed...); err != nil {
		return nil, NotUsable{err}
	}
	return all, nil
}

// copyOntologies brings the folder's copies up to date, and reports whether any has changed. It overwrites no copy that the user has edited.
func (f *folder) copyOntologies(ontologies []ontology, log *journal) (changed bool, _ error) {
	s, err := f.load()
	if err != nil {
		return false, err
	}
	var copies []setup.OntologyCopy
	var renames []string // of each new copy to its source, since an error is to name the file that the user edits
	records := map[string]copyRecord{}
	for _, o := range ontologies {
		if slices.ContainsFunc(s.Ontologies, func(listed string) bool { return secrets.SameFile(listed, o.source) }) {
			continue // the gateway reads and watches this very file
		}
		name := f.copyOf(s, o, records)
		was, now := f.record.Ontologies[name], o.record()
		held, err := os.ReadFile(f.path(name))
		switch missing := errors.Is(err, fs.ErrNotExist); {
		case err != nil && !missing:
			return false, err
		case missing, digest(held) == was.SHA256 && !bytes.Equal(held, o.text):
			copies = append(copies, setup.OntologyCopy{Name: name, Text: o.text})
			renames = append(renames, f.path(name)+":", o.source+":")
		case bytes.Equal(held, o.text):
		case now.SHA256 == was.SHA256:
			log.printf("%s has edits of its own, and is used in place of %s", f.path(name), o.source)
		default:
			return false, NotUsable{fmt.Errorf("%s and its copy %s have both been edited: make them the same, or give only the copy as --ontology", o.source, f.path(name))}
		}
		records[name] = now
	}
	if err := setup.PutOntologies(f.settingsFile(), copies); err != nil && len(copies) > 0 {
		return false, NotUsable{errors.New(strings.NewReplacer(renames...).Replace(err.Error()))}
	} else if err != nil {
		return false, err
	}
	maps.Copy(f.record.Ontologies, records)
	return len(copies) > 0, f.saveRecord()
}

// copyOf returns the name of an ontology's copy: the listed one that has the ontology's name, or else that was made
// from its file, or else a new one. The names in claimed are those of other ontologies.
func (f *folder) copyOf(s *gateway.Settings, o ontology, claimed map[string]copyRecord) string {
	found, source := "", o.record().Source
	for i, listed := range s.Registry().Ontologies() {
		name := filepath.Base(s.Ontologies[i])
		was, isCopy := f.record.Ontologies[name]
		if _, taken := claimed[name]; taken || !isCopy || f.path(name) != s.Ontologies[i] {
			continue
		}
		if listed.Name == o.Name {
			return name
		} else if was.Source == source {
			found = name
		}
	}
	for i := 0; found == ""; i++ {
		name := setup.OntologyFile(i)
		_, taken := claimed[name]
		if _, err := os.Lstat(f.path(name)); err != nil && !taken {
			found = name
		}
	}
	return found
}

// followOntologies puts each edit of the user's files or of the folder's in force and calls reloaded, until ctx
// ends. seen is how they all stood before they were last read.
func (h *hub) followOntologies(ctx context.Context, files []string, seen watch.State, server *gateway.Server, reloaded func(*uai.Registry)) {
	for faulty := false; seen.Await(ctx); {
		before := seen
		seen = watch.Look(files...)
		ontologies, err := readOntologies(files)
		changed := false
		if err == nil {
			changed, err = h.copyOntologies(ontologies, h.log)
		}
		seen.Look(h.settings.Ontologies...)
		changed = changed || !seen.Same(before, h.settings.Ontologies...)
		switch {
		case err != nil:
			h.log.printf("the edit is not in force, and the ontology stays as it was: %v", err)
		case (changed || faulty) && server.Reload(ctx) == nil: // the gateway logs any fault
			h.log.printf("the edited ontology is in force")
			if s, err := h.load(); err == nil {
				reloaded(s.Registry())
			}
		}
		faulty = err != nil
	}
}
