// Package natstest runs NATS servers with JetStream for tests, on loopback and with their
// default limits.
package natstest

import (
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
)

// A Cluster is the files of some servers, and those of them that run in this process.
type Cluster struct {
	URLs    []string
	Configs []string // the name of each one's file

	t       testing.TB
	running []*server.Server
}

// Prepare returns a cluster that does not run yet. Each server's file ends with settings.
func Prepare(t testing.TB, size int, settings string) *Cluster {
	t.Helper()
	c, dir := &Cluster{t: t, running: make([]*server.Server, size)}, t.TempDir()
	var ports []int
	var routes []string
	for range size {
		port := freePorts(t)
		ports, routes = append(ports, port), append(routes, fmt.Sprintf(`"nats://127.0.0.1:%d"`, port+1))
	}
	for i, port := range ports {
		name := fmt.Sprint("n", i)
		text := fmt.Sprintf("server_name: %s\nlisten: \"127.0.0.1:%d\"\njetstream {store_dir: %q, sync_interval: always}\n", name, port, filepath.Join(dir, name))
		if size > 1 {
			text += fmt.Sprintf("cluster {name: test, listen: \"127.0.0.1:%d\", routes: [%s]}\n", port+1, strings.Join(routes, ", "))
		}
		c.URLs, c.Configs = append(c.URLs, fmt.Sprintf("nats://127.0.0.1:%d", port)), append(c.Configs, filepath.Join(dir, name+".conf"))
		require.NoError(t, os.WriteFile(c.Configs[i], []byte(text+settings+"\n"), 0o600))
	}
	t.Cleanup(func() {
		for i := range size {
			c.Stop(i)
		}
	})
	return c
}

// freePorts returns the first of two that stay free across a restart. They lie below the ports
// that systems hand out, and a listener on the port before them keeps other tests away.
func freePorts(t testing.TB) int {
	t.Helper()
	listen := func(port int) net.Listener {
		l, _ := new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", port))
		return l
	}
	for range 100 {
		port := 10000 + 4*rand.N(5000) //nolint:gosec // not a secret
		claim := listen(port)
		if claim == nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		free := func(port int) bool {
			l := listen(port)
			return l != nil && l.Close() == nil
		}
		if free(port+1) && free(port+2) {
			return port + 1
		}
	}
	require.FailNow(t, "no ports are free")
	return 0
}

// Start returns a running cluster, which stops with the test.
func Start(t testing.TB, size int, settings string) *Cluster {
	t.Helper()
	c := Prepare(t, size, settings)
	for i := range size {
		c.Start(i)
	}
	return c
}

// URL returns those of all the servers, with commas between.
func (c *Cluster) URL() string { return strings.Join(c.URLs, ",") }

// Start runs one server in this process.
func (c *Cluster) Start(i int) {
	c.t.Helper()
	var err error
	c.running[i], err = serve(c.Configs[i])
	require.NoError(c.t, err)
}

// Stop shuts one down, if it runs.
func (c *Cluster) Stop(i int) {
	if s := c.running[i]; s != nil {
		s.Shutdown()
		s.WaitForShutdown()
		c.running[i] = nil
	}
}

// Main runs the server of the file that the program's argument names, until it is killed.
func Main() {
	s, err := serve(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	s.WaitForShutdown()
}

// serve returns once the server takes clients.
func serve(config string) (*server.Server, error) {
	options, err := server.ProcessConfigFile(config)
	if err != nil {
		return nil, err
	}
	options.NoSigs, options.NoLog = true, true
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	if s.Start(); !s.ReadyForConnections(time.Minute) {
		return s, fmt.Errorf("the server of %s is not ready", config)
	}
	return s, nil
}
