package telemetry

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

// scrapesAtOnce bounds what those who need no login can have the gateway do. The others wait.
const scrapesAtOnce = 4

// handler leaves out the resource, whose attributes are not meant for everybody.
func (from source) handler() http.Handler {
	scrapes := make(chan struct{}, scrapesAtOnce)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case scrapes <- struct{}{}:
		case <-r.Context().Done():
			return
		}
		var page bytes.Buffer
		for _, m := range from.metrics() {
			expose(&page, m)
		}
		<-scrapes // so that one who does not read holds up nobody
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_, _ = page.WriteTo(w) // it fails only if the scraper has left
	})
}

var (
	suffixes = map[string]string{"s": "_seconds", "By": "_bytes", "1": "_ratio"}
	quoting  = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
)

func number(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

// expose writes a metric in Prometheus's text format, under the name that a collector gives it.
func expose(page *bytes.Buffer, m metricdata.Metrics) {
	name := strings.ReplaceAll(m.Name, ".", "_") + suffixes[m.Unit]
	begin := func(kind string) { fmt.Fprintf(page, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, m.Description, kind) }
	var points []point
	switch data := m.Data.(type) {
	case metricdata.Sum[float64]:
		name, points = name+"_total", data.DataPoints
		begin("counter")
	case metricdata.Gauge[float64]:
		points = data.DataPoints
		begin("gauge")
	case metricdata.Histogram[float64]:
		p, count := data.DataPoints[0], uint64(0)
		begin("histogram")
		for i, bound := range p.Bounds {
			count += p.BucketCounts[i]
			fmt.Fprintf(page, "%s_bucket{le=%q} %d\n", name, number(bound), count)
		}
		fmt.Fprintf(page, "%s_bucket{le=\"+Inf\"} %d\n%[1]s_count %[2]d\n%[1]s_sum %[3]s\n", name, p.Count, number(p.Sum))
	}
	for _, p := range points {
		var labels []string
		for _, a := range p.Attributes.ToSlice() {
			labels = append(labels, string(a.Key)+`="`+quoting.Replace(a.Value.AsString())+`"`)
		}
		if page.WriteString(name); labels != nil {
			page.WriteString("{" + strings.Join(labels, ",") + "}")
		}
		page.WriteString(" " + number(p.Value) + "\n")
	}
}
