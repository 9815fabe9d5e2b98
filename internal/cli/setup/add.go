package setup

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/internal/encoding/yamlfile"
	"github.com/uaigateway/uai-gateway/internal/settings"
	"github.com/uaigateway/uai-gateway/internal/settings/loader"
	"github.com/uaigateway/uai-gateway/internal/settings/secrets"
)

// An Addition is one more agent for a gateway.
type Addition struct {
	Agent
	Identity string   // in a certificate from elsewhere; empty to issue one
	Callers  []string // who are granted sending to it
	Issuer   string   // of its tokens; empty for the built-in one
	ClientID string   // in its tokens; empty for its name
	Upstream string   // the card URL of an A2A server that the gateway serves as this agent
}

// AddAgent adds an agent to a settings file, keeping the file's comments and
// layout. It returns the folder of the new profile, if it made one.
func AddAgent(settingsFile string, add Addition) (profile string, err error) {
	_, err = change(settingsFile, nil, func(d *deployment) (err error) {
		profile, err = addAgent(settingsFile, d.Settings, add)
		return err
	})
	return profile, err
}

func addAgent(settingsFile string, before *settings.Settings, add Addition) (profile string, err error) {
	if add.ID == 0 {
		if add.ID, err = chooseLaterID(before, add.Name); err != nil {
			return "", err
		}
	}
	entry := newEntry(trustDomain(before.Name), add.Agent)
	// Removing an agent does not revoke its certificate, so a random suffix keeps that of an earlier agent of this name from fitting.
	entry.Identity += "/" + strings.ToLower(rand.Text()[:10])
	if add.Upstream != "" {
		entry = settings.Agent{Name: entry.Name, ID: entry.ID, Upstream: &settings.Upstream{Card: add.Upstream}}
	}
	entry.Identity, entry.Issuer, entry.ClientID = cmp.Or(add.Identity, entry.Identity), add.Issuer, add.ClientID
	drafts, err := draftAddition(settingsFile, before, &entry, add.Callers)
	if err != nil {
		return "", Refused{err}
	}
	after, err := loader.LoadWith(settingsFile, drafts)
	if err != nil {
		return "", refuse("the settings would not be valid with %s:\n%w", add.Name, err)
	}
	if !addedAsAsked(before, after, &entry, add.Callers) {
		return "", refuse("add %s to %s by hand: its YAML is of a form that this command cannot extend", add.Name, settingsFile)
	}

	var b bundle
	if add.Identity == "" && add.Upstream == "" {
		ca, err := certs.LoadAuthority(after.TLS.CA, besideCA(after, caKeyFile))
		if err != nil {
			return "", fmt.Errorf("without the CA's key, get a certificate elsewhere and give --identity: %w", err)
		}
		profile = ProfileDir(filepath.Dir(settingsFile), add.Name)
		trusted, err := certs.LoadCerts(after.TLS.CA) // parsed and not copied, since the file may also hold a key
		b.err = err
		b.addProfile(profile, after, &entry, ca, trusted...)
		// The hop key may not be on the machine that has the CA's key. The profile then gets the public hop keys at its first handshake.
		if _, keys, err := secrets.HopKeys(after); err == nil {
			b.addHopKeys(profile, keys)
		}
	}
	if err := b.write(); err != nil {
		return "", err
	}
	if err := save(drafts, settingsFile); err != nil {
		return "", errors.Join(err, b.remove())
	}
	return profile, nil
}

// draftAddition returns the new content of each file that changes.
func draftAddition(settingsFile string, s *settings.Settings, entry *settings.Agent, callers []string) (map[string][]byte, error) {
	files, insertions := map[string]*yamlfile.File{}, map[string][]yamlfile.Insertion{}
	insert := func(name string, mapping func(yamlfile.Place) yamlfile.Place, key, item string) (err error) {
		if files[name] == nil {
			if files[name], err = yamlfile.Read(name); err != nil {
				return err
			}
		}
		insertion, err := mapping(files[name].Top()).Append(key, item)
		insertions[name] = append(insertions[name], insertion)
		return err
	}
	scope := auth.SendScope(entry.Name)
	for _, caller := range slices.Compact(slices.Sorted(slices.Values(callers))) {
		i := slices.IndexFunc(s.Agents, func(a settings.Agent) bool { return a.Name == caller && a.ID != 0 })
		if i < 0 {
			return nil, fmt.Errorf("there is no agent %q to be a caller", caller)
		}
		a := &s.Agents[i]
		if auth.NewScopes(a.Grants...).Allows(scope) {
			continue
		}
		if err := insert(a.File(), func(top yamlfile.Place) yamlfile.Place {
			if a.File() == settingsFile {
				return top.Key("agents").Index(i)
			}
			return top
		}, "grants", yamlText(scope)); err != nil {
			return nil, err
		}
	}
	if err := insert(settingsFile, func(top yamlfile.Place) yamlfile.Place { return top }, "agents", entryText(entry)); err != nil {
		return nil, err
	}
	drafts := map[string][]byte{}
	for name, f := range files {
		drafts[name] = f.With(insertions[name]...)
	}
	return drafts, nil
}

// entryText returns an agent as one line of YAML.
func entryText(a *settings.Agent) string {
	fields := []string{"name: " + yamlText(a.Name), fmt.Sprint("id: ", a.ID)}
	for _, setting := range [][2]string{{"identity", a.Identity}, {"issuer", a.Issuer}, {"client_id", a.ClientID}} {
		if setting[1] != "" {
			fields = append(fields, setting[0]+": "+yamlText(setting[1]))
		}
	}
	last := "grants: " + yamlList(a.Grants)
	if a.Upstream != nil {
		last = "upstream: {card: " + yamlText(a.Upstream.Card) + "}"
	}
	return "{" + strings.Join(append(fields, last), ", ") + "}"
}

// addedAsAsked reports whether the new agent is there, and no grant has changed
// but the callers'. An anchor could share a caller's entry with others.
func addedAsAsked(before, after *settings.Settings, entry *settings.Agent, callers []string) bool {
	want := map[string][]string{entry.Name: entry.Grants}
	for _, a := range before.Agents {
		want[a.Name] = a.Grants
		if scope := auth.SendScope(entry.Name); slices.Contains(callers, a.Name) && !auth.NewScopes(a.Grants...).Allows(scope) {
			want[a.Name] = append(slices.Clip(a.Grants), scope)
		}
	}
	return len(after.Agents) == len(want) &&
		!slices.ContainsFunc(after.Agents, func(a settings.Agent) bool { return !slices.Equal(a.Grants, want[a.Name]) })
}

// save writes the drafts, and the main settings file last: if it stops halfway, a grant that names nobody does no harm.
func save(drafts map[string][]byte, settingsFile string) error {
	var b bundle
	for name, data := range drafts {
		if name != settingsFile {
			b.add(name, data, public)
		}
	}
	if data, changed := drafts[settingsFile]; changed {
		b.add(settingsFile, data, public)
	}
	return b.replace()
}
