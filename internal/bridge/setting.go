package bridge

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

// A SettingError says that a server cannot be used until its card or a setting changes.
// Unlike an outage, it does not pass by waiting.
type SettingError struct {
	Key  string // under upstream in a gateway's settings, such as "url" or "token.ca"
	Name string // the key as this bridge's operator writes it, such as upstream.url or --upstream-url
	Err  error  // what to change; it may have the server's addresses, so it is not for callers
}

func (e *SettingError) Error() string { return e.Name + ": " + e.Err.Error() }

func (e *SettingError) Unwrap() error { return e.Err }

// nameOf returns a key under upstream as the operator writes it.
func (o *Options) nameOf(key string) string {
	if o.KeyName != nil {
		return o.KeyName(key)
	}
	return "upstream." + key
}

func (o *Options) settingError(key, format string, args ...any) error {
	return &SettingError{Key: key, Name: o.nameOf(key), Err: fmt.Errorf(format, args...)}
}

// lasting turns an outage that waiting cannot mend into a [SettingError], and returns any
// other error as it is. key is the setting that gives the address which was called. A task
// under way has no use for this: it waits until the operator has mended the setting.
func (o *Options) lasting(err error, key string) error {
	if setting, ok := errors.AsType[*SettingError](err); ok {
		return setting
	}
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, isUnknownCA := errors.AsType[x509.UnknownAuthorityError](err)
	_, isWrongName := errors.AsType[x509.HostnameError](err)
	_, isNotTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case isUnverified && isUnknownCA:
		return o.settingError("ca", "give a file with the CA of the server's certificate: %w", unverified.Err)
	case isUnverified && isWrongName:
		return o.settingError(key, "call the server by a name that its certificate has: %w", unverified.Err)
	case isUnverified:
		return o.settingError(key, "have the server's certificate replaced: %w", unverified.Err)
	case isNotTLS:
		return o.settingError(key, "give an address at which the server speaks TLS, or write http:// if it is on loopback: it does not speak TLS here")
	case refusesCertificate(err):
		return o.settingError("cert", "give a client certificate that the server accepts, and its key in %s: %w", o.nameOf("key"), err)
	}
	return err
}
