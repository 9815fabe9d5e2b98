package bridge

import (
	"errors"
	"net/http"
	"strings"
)

// A discreet error leaves out a call's credentials, which a server may repeat.
type discreet struct {
	error
	header http.Header
}

func (d discreet) Error() string {
	text := d.error.Error()
	for _, secret := range []string{strings.TrimPrefix(d.header.Get("Authorization"), "Bearer "), d.header.Get(CallerHeader)} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[hidden]")
		}
	}
	return text
}

func (d discreet) Unwrap() error { return d.error }

func withoutCredentials(err error, header http.Header) error {
	if f, ok := errors.AsType[*failure](err); ok && f.cause != nil {
		f.cause = discreet{f.cause, header} // before a credential is cut short
	} else if err != nil {
		return discreet{err, header}
	}
	return err
}
