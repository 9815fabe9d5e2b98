package dev

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/uai"
)

// An exampleRequest is the body of a SendMessage over HTTP+JSON. It has no message ID, so that each paste opens a new task.
type exampleRequest struct {
	Message struct {
		Parts    []examplePart     `json:"parts"`
		Metadata map[string]string `json:"metadata,omitempty"`
	} `json:"message"`
}

type examplePart struct {
	Text      string         `json:"text,omitempty"`
	MediaType string         `json:"mediaType,omitempty"`
	Data      jsontext.Value `json:"data,omitempty"`
}

// curlLine returns a command that calls the agent at a URL. It asks for the first skill that has fields, or else for the first.
func curlLine(at string, l capability.Listing, registry *uai.Registry) string {
	var request exampleRequest
	request.Message.Parts = []examplePart{{Text: "Hello"}}
	if len(l.Skills) > 0 {
		skill := l.Skills[max(0, slices.IndexFunc(l.Skills, func(s capability.Skill) bool { return s.Takes(registry).Allowed != nil }))]
		if fields := skill.Takes(registry); fields.Allowed != nil {
			request.Message.Parts[0] = examplePart{MediaType: uai.ReadableMediaType, Data: jsontext.Value(exampleForm(fields, registry))}
		} else if len(skill.Examples) > 0 {
			request.Message.Parts[0].Text = cmp.Or(brief(skill.Examples[0], maxReasonSize), "Hello")
		}
		if len(l.Skills) > 1 {
			request.Message.Metadata = map[string]string{"skill": skill.ID}
		}
	}
	words := []string{"curl", "-sS", at + a2aconv.RESTPath + "/message:send", "-H", "Content-Type: application/json", "-H", "A2A-Version: 1.0"}
	for _, e := range l.Extensions {
		if e.Required {
			words = append(words, "-H", "A2A-Extensions: "+e.URI)
		}
	}
	return commandLine(append(words, "-d", string(a2aconv.JSON(request)))...)
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./:-]+$`)

// commandLine joins words so that a POSIX shell reads each as it is.
func commandLine(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
