package bridge

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// This file reads the files that hold one secret each. No error has anything of their content.

const maxSecretSize = 64 << 10

// readLine returns the one line of a file, without the space around it. what names the secret.
// Since it refuses a second line, no private key can be sent to a server by mistake.
func readLine(file, what string) (string, error) {
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() && !info.IsDir() { // reading it could block for ever
		return "", fmt.Errorf("%s is a pipe, a socket or a device: put a regular file in its place", file)
	}
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxSecretSize+1))
	switch line := strings.TrimSpace(string(data)); {
	case err != nil:
		return "", err
	case len(data) > maxSecretSize:
		return "", fmt.Errorf("write only the %s in %s: it has over %d bytes", what, file, maxSecretSize)
	case line == "" || strings.ContainsAny(line, "\r\n"):
		return "", fmt.Errorf("write only the %s in %s, on one line", what, file)
	case strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }):
		return "", fmt.Errorf("check the %s in %s: it may have only ASCII letters, digits, signs and spaces", what, file)
	case len(line) > 1 && line[0] == line[len(line)-1] && (line[0] == '"' || line[0] == '\''):
		return "", fmt.Errorf("write the %s in %s without quotes", what, file)
	default:
		return line, nil
	}
}

// bearerToken is the form in RFC 6750, with the | and : that some servers put in theirs.
var bearerToken = regexp.MustCompile(`^[A-Za-z0-9._~+/|:-]+=*$`)

func readToken(file string) (string, error) {
	switch token, err := readLine(file, "token"); {
	case err != nil || bearerToken.MatchString(token):
		return token, err
	case strings.Contains(token, " "):
		return "", fmt.Errorf("write only the token in %s, on one line", file)
	case strings.Contains(strings.TrimRight(token, "="), "="):
		return "", fmt.Errorf("write the token in %s without a name and = before it", file)
	}
	return "", fmt.Errorf("check the token in %s: a bearer token has only ASCII letters, digits and -._~+/|:, and = at its end", file)
}

func readHeaderValue(name, file string) (string, error) {
	value, err := readLine(file, "header's value")
	alike := strings.NewReplacer("=", ":", "_", "-", " ", "") // as in a header, or in a file of variables
	if strings.HasPrefix(strings.ToLower(alike.Replace(value)), strings.ToLower(alike.Replace(name))+":") {
		return "", fmt.Errorf("write the value in %s without the header's name before it", file)
	}
	return value, err
}

func readClientSecret(file string) (string, error) { return readLine(file, "client secret") }
