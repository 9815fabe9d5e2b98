package capability

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/provenance"
)

// A Card is what is said of an agent, by its gateway's settings and by itself.
type Card struct {
	Description      string `json:"description,omitempty"`
	Version          string `json:"version,omitempty"`
	Organization     string `json:"organization,omitempty"`
	OrganizationURL  string `json:"organization_url,omitempty"`
	DocumentationURL string `json:"documentation_url,omitempty"`
	IconURL          string `json:"icon_url,omitempty"`

	InputModes  Modes       `json:"input_modes,omitempty"`
	OutputModes Modes       `json:"output_modes,omitempty"`
	Extensions  []Extension `json:"extensions,omitempty"`
	Skills      []Skill     `json:"skills,omitempty"`

	// AdvisoryModes, in a card that an agent registers, says that its modes and those of
	// its skills only inform callers. The gateway then enforces only those in its settings.
	AdvisoryModes bool `json:"advisory_modes,omitempty"`
}

// An Extension is an A2A extension that an agent supports.
type Extension struct {
	URI         string `json:"uri"`
	Description string `json:"description,omitempty"`
	Required    bool   `json:"required,omitempty"` // A2A callers must ask for it
	Params      []byte `json:"params,omitempty"`   // a JSON object, or nil
}

// Skill returns the skill with this ID, or nil.
func (c *Card) Skill(id string) *Skill {
	if i := slices.IndexFunc(c.Skills, func(s Skill) bool { return s.ID == id }); i >= 0 {
		return &c.Skills[i]
	}
	return nil
}

// Modes returns the media types that a skill takes and gives. If there is no such
// skill, they are those of the agent and all of its skills.
func (c *Card) Modes(skill string) (input, output Modes) {
	if s := c.Skill(skill); s != nil {
		return orElse(s.InputModes, c.InputModes), orElse(s.OutputModes, c.OutputModes)
	}
	input, output = slices.Clip(c.InputModes), slices.Clip(c.OutputModes)
	for _, s := range c.Skills {
		input, output = input.widen(s.InputModes), output.widen(s.OutputModes)
	}
	return input, output
}

// OnlyModes returns a card that has nothing but the modes of this one and of its skills.
func (c *Card) OnlyModes() *Card {
	modes := &Card{InputModes: c.InputModes, OutputModes: c.OutputModes}
	for _, s := range c.Skills {
		modes.Skills = append(modes.Skills, Skill{ID: s.ID, InputModes: s.InputModes, OutputModes: s.OutputModes})
	}
	return modes
}

func orElse[S ~[]E, E any](list, fallback S) S {
	if len(list) > 0 {
		return list
	}
	return fallback
}

// Over returns the card with whatever it leaves unsaid taken from another. Its
// own skills keep their relations and scopes, and the other's get no scopes.
func (c Card) Over(other *Card) Card {
	c.Description, c.Version = cmp.Or(c.Description, other.Description), cmp.Or(c.Version, other.Version)
	c.Organization, c.OrganizationURL = cmp.Or(c.Organization, other.Organization), cmp.Or(c.OrganizationURL, other.OrganizationURL)
	c.DocumentationURL, c.IconURL = cmp.Or(c.DocumentationURL, other.DocumentationURL), cmp.Or(c.IconURL, other.IconURL)
	c.InputModes, c.OutputModes = orElse(c.InputModes, other.InputModes), orElse(c.OutputModes, other.OutputModes)
	c.Extensions, c.Skills = orElse(c.Extensions, other.Extensions), slices.Clone(c.Skills)
	for _, theirs := range other.Skills {
		s := c.Skill(theirs.ID)
		theirs.Requires = nil
		if s == nil {
			c.Skills = append(c.Skills, theirs)
			continue
		}
		s.Name, s.Description = cmp.Or(s.Name, theirs.Name), cmp.Or(s.Description, theirs.Description)
		s.Tags, s.Examples = orElse(s.Tags, theirs.Tags), orElse(s.Examples, theirs.Examples)
		s.InputModes, s.OutputModes = orElse(s.InputModes, theirs.InputModes), orElse(s.OutputModes, theirs.OutputModes)
	}
	return c
}

// maxSkills bounds the skills of a card, since each message to the agent is checked against all of them.
const maxSkills = 256

// Check returns what is wrong with a card, if anything.
func (c *Card) Check() error {
	if len(c.Skills) > maxSkills {
		return fmt.Errorf("it has more than %d skills", maxSkills)
	}
	for _, link := range []string{c.OrganizationURL, c.DocumentationURL, c.IconURL} {
		if link == "" {
			continue
		}
		if u, err := url.Parse(link); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
			return fmt.Errorf("%.80q is not an https or http URL", link)
		}
	}
	for _, e := range c.Extensions {
		if e.URI == "" || !provenance.IsMetadata(e.Params) {
			return fmt.Errorf("the extension %.80q needs a URI, and a JSON object for any parameters", e.URI)
		}
	}
	err := cmp.Or(c.InputModes.Check(), c.OutputModes.Check())
	for i, s := range c.Skills {
		if s.ID == "" || c.Skill(s.ID) != &c.Skills[i] {
			return fmt.Errorf("skill %d needs an ID of its own", i+1)
		}
		if max(len(s.Required), len(s.Gives)) > maxFields {
			return fmt.Errorf("skill %d requires or gives more than %d fields", i+1, maxFields)
		}
		err = cmp.Or(err, s.InputModes.Check(), s.OutputModes.Check())
	}
	return err
}

// Modes are media types, such as text/plain or image/*. None at all stands for any.
type Modes []string

// maxModes keeps comparing two lists cheap.
const maxModes = 64

// Check refuses what is no media type.
func (m Modes) Check() error {
	if len(m) > maxModes {
		return fmt.Errorf("there are more than %d media types in one list", maxModes)
	}
	for _, mode := range m {
		if !provenance.IsMediaType(mode) {
			return fmt.Errorf("%.80q is not a media type, such as text/plain or image/*", mode)
		}
	}
	return nil
}

// Covers reports whether the modes have a media type, or something that it covers.
// Case and parameters do not count.
func (m Modes) Covers(mediaType string) bool {
	main, sub := splitType(mediaType)
	return len(m) == 0 || slices.ContainsFunc(m, func(mode string) bool {
		modeMain, modeSub := splitType(mode)
		return agree(main, modeMain) && agree(sub, modeSub)
	})
}

// Meets reports whether some media type is in both.
func (m Modes) Meets(other Modes) bool {
	return len(other) == 0 || slices.ContainsFunc(other, m.Covers)
}

// modeWords gives the media types for the bare words that A2A clients write as modes. Any other bare word is read as a
// main type, as "text" is text/*.
var modeWords = map[string]string{"json": "application/json", "data": "application/json", "markdown": "text/markdown", "file": "*/*"}

func splitType(mediaType string) (main, sub string) {
	mediaType, _, _ = strings.Cut(mediaType, ";")
	mediaType = strings.TrimSpace(mediaType)
	if !strings.Contains(mediaType, "/") {
		mediaType = cmp.Or(modeWords[strings.ToLower(mediaType)], mediaType+"/*")
	}
	main, sub, _ = strings.Cut(mediaType, "/")
	return main, sub
}

func agree(a, b string) bool { return a == "*" || b == "*" || strings.EqualFold(a, b) }

// String lists the modes in order, each once.
func (m Modes) String() string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(m))), ", ")
}

// widen returns an agent's modes together with those of one of its skills. Like append, it may reuse the slice.
func (m Modes) widen(more Modes) Modes {
	if len(m) == 0 {
		return nil
	}
	return append(m, more...)
}
