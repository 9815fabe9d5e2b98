package bridge

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// shortestSecret is the length below which a header's value is not hidden. Such a value is no
// secret, and hiding it wherever its letters occur would leave no error readable.
const shortestSecret = 4

// A discreet error leaves out secrets, which a server may repeat.
type discreet struct {
	error
	secrets []string
}

func (d discreet) Error() string {
	var spellings []string
	for _, secret := range d.secrets {
		if len(secret) >= shortestSecret {
			quoted := strconv.Quote(secret)
			spellings = append(spellings, secret, quoted[1:len(quoted)-1], url.QueryEscape(secret))
		}
	}
	slices.SortFunc(spellings, func(a, b string) int { return cmp.Compare(len(b), len(a)) }) // one may be a part of another
	text := d.error.Error()
	for _, spelling := range spellings {
		text = strings.ReplaceAll(text, spelling, "[hidden]")
	}
	return text
}

func (d discreet) Unwrap() error { return d.error }

// secretsIn returns the credentials in the header of a call that has been made.
func secretsIn(header http.Header) (secrets []string) {
	for name, values := range header {
		if isReserved(name) && !strings.EqualFold(name, CallerHeader) {
			continue
		}
		for _, value := range values {
			_, afterScheme, _ := strings.Cut(value, " ")
			secrets = append(secrets, value, afterScheme)
		}
	}
	return secrets
}

func withoutCredentials(err error, header http.Header) error {
	if f, ok := errors.AsType[*failure](err); ok && f.cause != nil {
		f.cause = discreet{f.cause, secretsIn(header)} // before a credential is cut short
	} else if err != nil {
		return discreet{err, secretsIn(header)}
	}
	return err
}
