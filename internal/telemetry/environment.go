package telemetry

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
)

// This file decides whether a signal is exported, and by which protocol. The exporters read
// the other variables themselves. They would pass over an endpoint that they cannot read,
// and send to localhost instead, and they would log a bad header whole.

type protocol string

const (
	nowhere  protocol = ""
	overGRPC protocol = "grpc"
	overHTTP protocol = "http/protobuf"
)

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// protocolOf takes TRACES or METRICS.
func protocolOf(signal string) (protocol, error) {
	names := func(setting string) []string {
		return []string{"OTEL_EXPORTER_OTLP_" + signal + "_" + setting, "OTEL_EXPORTER_OTLP_" + setting}
	}
	inForce := func(setting string) (name, value string) {
		for _, name = range names(setting) {
			if value = variable(name); value != "" {
				break
			}
		}
		return name, value
	}

	exporters := strings.FieldsFunc(strings.ToLower(cmp.Or(variable("OTEL_"+signal+"_EXPORTER"), "otlp")), func(r rune) bool { return r == ',' || r == ' ' })
	name, endpoint := inForce("ENDPOINT")
	if endpoint == "" || strings.EqualFold(variable("OTEL_SDK_DISABLED"), "true") || !slices.Contains(exporters, "otlp") {
		return nowhere, nil
	}
	if u, err := url.Parse(endpoint); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
		return nowhere, fmt.Errorf("write %s as a URL without a password, such as http://collector:4318", name)
	}
	for _, name := range names("HEADERS") {
		if headers := variable(name); headers != "" && slices.ContainsFunc(strings.Split(headers, ","), badHeader) {
			return nowhere, fmt.Errorf("write %s as name=value,name=value, with a comma in a value as %%2C and a percent sign as %%25", name)
		}
	}
	name, value := inForce("PROTOCOL")
	if p := cmp.Or(protocol(value), overHTTP); p == overGRPC || p == overHTTP {
		return p, nil
	}
	return nowhere, fmt.Errorf("set %s to %s or %s", name, overGRPC, overHTTP)
}

func badHeader(header string) bool {
	name, value, found := strings.Cut(header, "=")
	_, err := url.PathUnescape(value)
	token, _ := regexp.MatchString("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$", strings.TrimSpace(name))
	return !found || !token || err != nil
}
