package telemetry

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/resource"
)

// scrapesAtOnce bounds what those who need no login can have the gateway do.
const scrapesAtOnce = 8

// A producer makes the metrics when they are asked for, so none costs anything before.
type producer struct {
	read    func() *Reading
	started time.Time
}

func (p producer) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	s := &sheet{started: p.started, now: time.Now()}
	s.fill(p.read())
	return []metricdata.ScopeMetrics{{Scope: instrumentation.Scope{Name: scope}, Metrics: s.metrics}}, nil
}

// Metrics begins to export what read returns, and returns the handler that gives the same
// to Prometheus. Call it once, and not while Stop runs.
func (t *Telemetry) Metrics(read func() *Reading) http.Handler {
	source := producer{read, time.Now()}
	if exporter, err := t.metricExporter(); err != nil {
		t.log.Warn("metrics are not exported", "error", err)
	} else if exporter != nil {
		provider := sdkmetric.NewMeterProvider(sdkmetric.WithResource(t.resource()), sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter, sdkmetric.WithProducer(source))))
		t.flushes = append(t.flushes, provider.Shutdown)
	}
	scraped := sync.OnceValues(source.handler) // a gateway that is never scraped saves the memory
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handler, err := scraped(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		} else {
			handler.ServeHTTP(w, r)
		}
	})
}

// handler leaves out the resource, whose attributes are not meant for everybody.
func (p producer) handler() (http.Handler, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(
		otelprometheus.WithRegisterer(registry), otelprometheus.WithProducer(p), otelprometheus.WithoutTargetInfo(), otelprometheus.WithoutScopeInfo(),
	)
	if err != nil {
		return nil, err
	}
	sdkmetric.NewMeterProvider(sdkmetric.WithResource(resource.Empty()), sdkmetric.WithReader(exporter)) // which lets it collect
	err = registry.Register(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: scrapesAtOnce}), err
}
