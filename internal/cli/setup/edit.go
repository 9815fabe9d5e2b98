package setup

import (
	"path/filepath"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/encoding/yamlfile"
	"github.com/uaigateway/uai-gateway/internal/settings"
	"github.com/uaigateway/uai-gateway/internal/settings/loader"
	"github.com/uaigateway/uai-gateway/uai"
)

// An UpstreamChange gives the agent with an ID, which stands for an A2A server, a name and a card URL.
type UpstreamChange struct {
	ID         uai.ID
	Name, Card string
}

// ChangeUpstreams makes all of the changes or none. The files keep their comments and layout.
func ChangeUpstreams(settingsFile string, changes []UpstreamChange) error {
	_, err := change(settingsFile, nil, func(d *deployment) error {
		files, insertions := map[string]*yamlfile.File{}, map[string][]yamlfile.Insertion{}
		for _, c := range changes {
			i := slices.IndexFunc(d.Agents, func(a settings.Agent) bool { return uai.ID(a.ID) == c.ID && a.Upstream != nil })
			if i < 0 {
				return refuse("%s has no upstream with the ID %d", settingsFile, c.ID)
			}
			a := &d.Agents[i]
			f, err := yamlfile.Read(a.File())
			if err != nil {
				return err
			}
			entry := f.Top()
			if a.File() == settingsFile {
				entry = entry.Key("agents").Index(i)
			}
			for _, value := range []struct {
				at      yamlfile.Place
				was, is string
			}{{entry.Key("name"), a.Name, c.Name}, {entry.Key("upstream").Key("card"), a.Upstream.Card, c.Card}} {
				if value.was == value.is {
					continue
				}
				insertion, err := value.at.Set(yamlText(value.is))
				if err != nil {
					return Refused{err}
				}
				files[f.Name], insertions[f.Name] = f, append(insertions[f.Name], insertion)
			}
		}
		drafts := map[string][]byte{}
		for name, f := range files {
			drafts[name] = f.With(insertions[name]...)
		}
		return saveIfValid(drafts, settingsFile)
	})
	return err
}

// An OntologyCopy is the text of an ontology, and the name of its file in a gateway's folder.
type OntologyCopy struct {
	Name string
	Text []byte
}

// PutOntologies writes ontologies into a gateway's folder, and lists those that its settings lack. It replaces all
// of the files or none.
func PutOntologies(settingsFile string, copies []OntologyCopy) error {
	_, err := change(settingsFile, nil, func(d *deployment) error {
		drafts := map[string][]byte{}
		main, err := yamlfile.Read(settingsFile)
		if err != nil {
			return err
		}
		for _, c := range copies {
			file := filepath.Join(filepath.Dir(settingsFile), c.Name)
			drafts[file] = c.Text
			if slices.Contains(d.Ontologies, file) {
				continue
			}
			insertion, err := main.Top().Append("ontologies", yamlText(c.Name))
			if err != nil {
				return Refused{err}
			}
			drafts[settingsFile] = main.With(insertion)
			if main, err = yamlfile.Parse(settingsFile, drafts[settingsFile]); err != nil {
				return err
			}
		}
		return saveIfValid(drafts, settingsFile)
	})
	return err
}

func saveIfValid(drafts map[string][]byte, settingsFile string) error {
	if _, err := loader.LoadWith(settingsFile, drafts); err != nil {
		return refuse("the settings would not be valid: %w", err)
	}
	return save(drafts, settingsFile)
}

// WriteFile creates or replaces a file that holds no secret, atomically.
func WriteFile(name string, data []byte) error {
	var b bundle
	b.add(name, data, public)
	return b.replace()
}
