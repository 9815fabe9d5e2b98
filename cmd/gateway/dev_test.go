//go:build unix

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/gateway"
	gt "github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
)

// A devRun is a process of "gateway dev", whose two outputs go to one file.
type devRun struct {
	t         *testing.T
	process   *exec.Cmd
	output    string
	temporary string // its TMPDIR
}

func startDev(t *testing.T, args ...string) *devRun {
	t.Helper()
	d := &devRun{t: t, output: filepath.Join(t.TempDir(), "output"), temporary: t.TempDir()}
	out, err := os.Create(d.output)
	require.NoError(t, err)
	defer out.Close()
	d.process = command(t, append([]string{"dev", "--http", "127.0.0.1:0"}, args...)...)
	d.process.Stdout, d.process.Stderr, d.process.Env = out, out, append(os.Environ(), "TMPDIR="+d.temporary)
	require.NoError(t, d.process.Start())
	t.Cleanup(func() { _ = d.process.Wait() }) // the end of the test's context has killed it
	return d
}

func (d *devRun) said() string { return string(gt.ReadFile(d.t, d.output)) }

// await waits for a match in the output, and returns its last group.
func (d *devRun) await(pattern string) string {
	d.t.Helper()
	var match []string
	wanted := regexp.MustCompile("(?m)" + pattern)
	if !assert.Eventually(d.t, func() bool {
		match = wanted.FindStringSubmatch(d.said())
		return match != nil
	}, gt.Timeout, 10*time.Millisecond) {
		require.FailNow(d.t, "no match for "+pattern, d.said())
	}
	return match[len(match)-1]
}

func (d *devRun) urlOf(agent string) string { return d.await(`^  A2A +(\S+/agents/` + agent + `)$`) }

func (d *devRun) post(url, body string) gt.Answer {
	return gt.Request(d.t, nil, http.MethodPost, url, http.Header{"Content-Type": {"application/json"}, "A2a-Version": {"1.0"}}, body)
}

func (d *devRun) call(agent, text string) gt.Answer {
	return d.post(d.urlOf(agent)+"/rest/message:send", fmt.Sprintf(`{"message": {"parts": [{"text": %q}]}}`, text))
}

// paste has a shell read the printed curl line of an agent, and makes the request that curl would.
func (d *devRun) paste(agent string) gt.Answer {
	line := d.await(`^  (curl .*/agents/` + agent + `/.*)$`)
	printed, err := exec.CommandContext(d.t.Context(), "sh", "-c", `curl() { printf '%s\0' "$@"; }; `+line).Output() //nolint:gosec // the line is what is tested
	require.NoError(d.t, err)
	words, header := strings.Split(strings.TrimSuffix(string(printed), "\x00"), "\x00"), http.Header{}
	for i, word := range words {
		if word == "-H" {
			name, value, _ := strings.Cut(words[i+1], ": ")
			header.Add(name, value)
		}
	}
	return gt.Request(d.t, nil, http.MethodPost, words[1], header, words[len(words)-1])
}

func (d *devRun) stop() {
	d.t.Helper()
	require.NoError(d.t, d.process.Process.Signal(syscall.SIGINT))
	require.NoError(d.t, d.process.Wait(), d.said())
	left, err := os.ReadDir(d.temporary)
	require.NoError(d.t, err)
	assert.Empty(d.t, left)
}

// requireExit waits for the process to end by itself, with the status of a refusal and a message.
func (d *devRun) requireExit(message string) {
	d.t.Helper()
	d.await("^gateway: ")
	require.Error(d.t, d.process.Wait())
	assert.Equal(d.t, 1, d.process.ProcessState.ExitCode())
	assert.Contains(d.t, d.said(), message)
}

// A devServer is an A2A server whose card can be changed. It echoes a text, but fails at "fail" and never answers "wait".
type devServer struct {
	*gt.Upstream
	address string
	card    atomic.Value // the members of its card beside the interfaces
}

func startDevServer(t *testing.T, card string) *devServer {
	s := new(devServer)
	s.card.Store(card)
	s.Upstream = (&gt.Upstream{
		Execute: func(e *gt.Execution) {
			switch e.Message.Parts[0].Text() {
			case "":
				gt.Complete(e)
			case "wait":
				e.Open()
				e.Await(nil)
			case "fail":
				e.Open()
				e.Status(a2a.TaskStateFailed, a2a.NewTextPart("no \x1b[2Jseats\nare left"))
			default:
				gt.Echo(e)
			}
		},
		Wrap: func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.URL.Path != "/.well-known/agent-card.json" {
				next.ServeHTTP(w, r)
				return
			}
			fmt.Fprintf(w, `{%s, "supportedInterfaces": [{"url": "/a2a", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]}`, s.card.Load())
		},
	}).Start(t)
	s.address = strings.Split(s.CardURL, "/")[2]
	return s
}

func writeFile(t *testing.T, name, text string) string {
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	return name
}

func TestDevServesWhatItPrintsAndLogsEachCall(t *testing.T) {
	t.Parallel()
	server := startDevServer(t, `"name": "Hello World Agent", "capabilities": {"extensions": [{"uri": "urn:x:it's", "required": true}]},
		"skills": [{"id": "greet", "description": "Says\n\u001b[31mhello", "examples": ["It's $(exit 1) \"ok\" \\ \u009b"]}, {"id": "other"}]`)
	plain := startDevServer(t, `"name": "天气"`)
	d := startDev(t, server.address, "http://"+plain.address+"/a2a/")

	pasted := d.paste("hello-world-agent")
	assert.Contains(t, pasted.Body, "TASK_STATE_COMPLETED")
	assert.Equal(t, "It's $(exit 1) \"ok\" \\ \u009b", server.Sent()[0].Message.Parts[0].Text())
	d.await(`caller → hello-world-agent \[\w{8}\] greet: It's`)
	d.await(`caller ← hello-world-agent \[\w{8}\] completed after \S+: It's`)
	assert.Contains(t, d.call("agent", "fail").Body, "TASK_STATE_FAILED")
	d.await(`failed after \S+: no \\u001b\[2Jseats are left$`)

	fromPage := gt.Request(t, nil, http.MethodPost, d.urlOf("agent"), http.Header{"Origin": {"https://page.example"}}, "{}")
	assert.Equal(t, http.StatusForbidden, fromPage.Status)
	d.await(`refused POST /agents/agent: Call the sidecar from a program`)
	d.post(d.urlOf("agent"), `{"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {}}`)
	d.await(`refused POST /agents/agent: Mend the request`)
	assert.Less(t, gt.Request(t, nil, http.MethodGet, d.await(`^Console: (\S+)$`), nil, "").Status, http.StatusBadRequest)

	d.stop()
	assert.NotContains(t, d.said(), "level=")
	assert.False(t, strings.ContainsAny(d.said(), "\x1b\u009b"))
}

func TestDevLogsNoRefusalForACallerWhoHangsUp(t *testing.T) {
	t.Parallel()
	server := startDevServer(t, `"name": "Any"`)
	d := startDev(t, server.address)
	url := d.urlOf("any")
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/rest/message:send", strings.NewReader(`{"message": {"parts": [{"text": "wait"}]}}`))
	require.NoError(t, err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "A2a-Version": {"1.0"}}
	ended := make(chan error, 1)
	go func() { ended <- gt.ErrOf(http.DefaultClient.Do(request)) }() //nolint:bodyclose // no response comes
	d.await(`caller → any .*: wait$`)
	hangUp()
	require.ErrorIs(t, <-ended, context.Canceled)
	d.await(`the caller has hung up on POST /agents/any/rest/message:send$`)
	d.stop()
	assert.NotContains(t, d.said(), "refused")
}

func TestDevWaitsForAServerAndFollowsItsRestarts(t *testing.T) {
	t.Parallel()
	server := startDevServer(t, `"name": "Any", "skills": [{"id": "first"}]`)
	reopen := server.Close(t)
	d := startDev(t, "w="+server.address)
	d.await(`waiting for an A2A server at http://` + server.address)
	assert.NotContains(t, d.said(), "curl")
	reopen()
	assert.Contains(t, d.call("w", "one").Body, "TASK_STATE_COMPLETED")

	reopen = server.Close(t)
	d.await(`w: the A2A server is down`)
	reopen()
	d.await(`w: the A2A server is ready`)
	assert.Contains(t, d.call("w", "two").Body, "TASK_STATE_COMPLETED")

	// A server that reloads its code keeps its port open.
	server.card.Store(`"name": "Any", "skills": [{"id": "second"}]`)
	gt.Eventually(t, func() bool {
		return strings.Contains(gt.Request(t, nil, http.MethodGet, d.urlOf("w"), nil, "").Body, `"second"`)
	})
	d.await(`skill  second$`)
	d.stop()
}

func TestDevNamesWhyAURLIsNoA2AServer(t *testing.T) {
	t.Parallel()
	site := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(site.Close)
	startDev(t, site.URL).requireExit("HTTP 404")

	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			_, err = io.WriteString(conn, "-ERR unknown command\r\n")
			assert.NoError(t, err)
			assert.NoError(t, conn.Close())
		}
	}))
	t.Cleanup(other.Close)
	startDev(t, other.URL).requireExit("does not speak HTTP")

	d := startDev(t, gt.Scripted(t, gt.CardWith(a2a.TransportProtocolJSONRPC), func(w http.ResponseWriter, r *http.Request, _ string) { http.NotFound(w, r) }))
	d.await(`waiting until agent can be called: .*answers HTTP 404`)
	d.stop()
	assert.NotContains(t, d.said(), "curl")
}

func TestDevFollowsAnOntologyAndLeavesAFolderThatRunsAlone(t *testing.T) {
	t.Parallel()
	const head = "name: travel\nversion: 1\nrelations:\n  - {id: 510, label: seats}\n"
	server, dir := startDevServer(t, `"name": "Airline"`), filepath.Join(t.TempDir(), "hub")
	ontology := writeFile(t, filepath.Join(t.TempDir(), "travel.yaml"), head+"  - {id: 511, label: cabin}\n")
	d := startDev(t, server.address, "--dir", dir, "--ontology", ontology)
	d.await("^Console")
	writeFile(t, ontology, head+"  - {id: x}\n")
	d.await(`not in force.*/travel.yaml:5: "x" is not an ID`)
	writeFile(t, ontology, head) // which a gateway would hold back as cut off
	d.await(`the edited ontology is in force`)
	startDev(t, server.address, "--dir", dir).requireExit("another gateway is running")
	d.stop()
	assert.Equal(t, head, string(gt.ReadFile(t, dir, "ontology.yaml")))

	// An edit of the copy is not overwritten.
	writeFile(t, filepath.Join(dir, "ontology.yaml"), head+"# mine\n")
	writeFile(t, ontology, head+"# theirs\n")
	startDev(t, server.address, "--dir", dir, "--ontology", ontology).requireExit("have both been edited")

	require.NoError(t, os.Remove(ontology))
	file := filepath.Join(dir, "gateway.yaml")
	require.NoError(t, command(t, "check", "--config", file).Run())
	settings, err := gateway.Load(file)
	require.NoError(t, err)
	was, free := settings.Listen, gt.FreeAddresses(t) // the first run's ports may be another test's by now
	ports := strings.NewReplacer(portIn(was.GRPC), portIn(free.GRPC), portIn(was.HTTPS), portIn(free.HTTPS), portIn(was.Admin), portIn(free.Admin))
	profile := filepath.Join(dir, "agents", "caller")
	for _, name := range []string{file, filepath.Join(profile, client.ProfileFile)} {
		writeFile(t, name, ports.Replace(string(gt.ReadFile(t, name))))
	}
	untilReady(t, commandWith(t, nil, "serve", "--config", file, "--log-level", "error"), free.Admin)
	answer, err := command(t, "call", "--profile", profile, "--to", "airline", "Hello").Output()
	require.NoError(t, err)
	assert.Equal(t, "Hello\n", string(answer))
}

// portIn returns the end of an address, from its colon.
func portIn(address string) string { return address[strings.LastIndex(address, ":"):] }

func TestDevKeepsAgentsAndTasksWhenServersMove(t *testing.T) {
	t.Parallel()
	const one, two = `"name": "One"`, `"name": "Two"`
	a, b, dir := startDevServer(t, one), startDevServer(t, two), t.TempDir()
	file := filepath.Join(dir, "gateway.yaml")
	d := startDev(t, a.address, b.address, "--dir", dir)
	tasks := map[string]string{}
	for _, name := range []string{"one", "two"} {
		d.call(name, "for "+name)
		tasks[name] = d.await(`← ` + name + ` \[(\w+)\] completed`)
	}
	d.stop()
	hasTask := func(d *devRun, agent, task string) {
		t.Helper()
		assert.Contains(t, gt.Request(t, nil, http.MethodGet, d.urlOf(agent)+"/rest/tasks?A2A-Version=1.0", nil, "").Body, `"id":"`+task)
	}

	// The servers swap their ports, and the gateway is to listen beyond this machine.
	a.card.Store(two)
	b.card.Store(one)
	port := gt.FreeAddresses(t).GRPC
	mine := `grpc: "0.0.0.0` + portIn(port) + `" # mine`
	writeFile(t, file, regexp.MustCompile(`grpc: .*`).ReplaceAllString(string(gt.ReadFile(t, file)), mine))
	d = startDev(t, a.address, b.address, "--dir", dir)
	hasTask(d, "one", tasks["one"])
	hasTask(d, "two", tasks["two"])
	d.call("one", "after the swap")
	assert.Len(t, b.Sent(), 2)
	free, err := new(net.ListenConfig).Listen(t.Context(), "tcp", port)
	require.NoError(t, err, "dev listens only on loopback")
	require.NoError(t, free.Close())
	d.stop()
	assert.NotContains(t, d.said(), tasks["one"], "an earlier run's calls are not logged again")

	// One server takes the port of the other, which is left out.
	a.card.Store(one)
	d = startDev(t, a.address, "--dir", dir)
	d.await(`two has no address`)
	hasTask(d, "one", tasks["one"])
	d.stop()
	b.card.Store(two)
	d = startDev(t, "first="+a.address, b.address, "--dir", dir)
	hasTask(d, "first", tasks["one"])
	hasTask(d, "two", tasks["two"])
	d.stop()

	// An entry is removed, so its agent is suspended, and then its server is named again.
	writeFile(t, file, regexp.MustCompile(`.*name: two.*\n`).ReplaceAllString(string(gt.ReadFile(t, file)), ""))
	d = startDev(t, a.address, "--dir", dir)
	d.urlOf("first")
	d.stop()
	d = startDev(t, b.address, "--dir", dir)
	hasTask(d, "two", tasks["two"])
	d.stop()
	assert.Contains(t, string(gt.ReadFile(t, file)), mine)
}

func TestDevLeavesAnothersFolderAndPortAlone(t *testing.T) {
	t.Parallel()
	server, hub := startDevServer(t, `"name": "Any"`), gt.Prepare(t)
	before := gt.ReadFile(t, hub.SettingsFile())
	startDev(t, server.address, "--dir", hub.Dir).requireExit("give a new or empty folder")
	assert.Equal(t, before, gt.ReadFile(t, hub.SettingsFile()))
	assert.NoFileExists(t, filepath.Join(hub.Dir, "dev.json"))

	startDev(t, server.address, "--http", server.address).await(`Give another port`)
	startDev(t, server.address, "--http", "0.0.0.0:0").await(`write a loopback address`)
	free := gt.FreeAddresses(t).Admin
	startDev(t, free, "--http", free).await(`needs the port`)
}

func TestDevPrintsATypedCallThatFollowsTheOntology(t *testing.T) {
	t.Parallel()
	const most = `name: travel
version: 1
concepts: [{id: 601, label: economy}]
types: [{id: 700, label: euros, base: decimal}]
relations:
  - {id: 511, label: price, object: euros, max: -0.5}
  - {id: 512, label: cabin, object: id, one_of: [economy]}
  - {id: 513, label: "who's", object: list, items: text, min: 2}
  - {id: 514, label: code, object: text, min: 10}
  - {id: 515, label: when, object: timestamp, max: "2001-01-01T00:00:00Z"}
  - {id: 516, label: key, object: bytes, max: 2}
  - {id: 517, label: topic, object: id}
`
	server := startDevServer(t, `"name": "Airline", "skills": [{"id": "chat"}, {"id": "book/flight"}], "capabilities": {"extensions": [{"uri": "urn:x-uai-1:skills",
		"params": {"book/flight": {"relations": ["seats", "price", "cabin", "who's", "code", "when", "key", "topic"], "required": ["seats"]}}}]}`)
	startDev(t, server.address).requireExit("add --ontology FILE")

	ontology := writeFile(t, filepath.Join(t.TempDir(), "travel.yaml"), most)
	d := startDev(t, server.address, "--ontology", ontology)
	d.await(`waiting until airline can be called: .*no typed relation "seats"`)
	writeFile(t, ontology, most+"  - {id: 510, label: seats, object: integer, min: 2, max: 9}\n")
	assert.Contains(t, d.paste("airline").Body, "TASK_STATE_COMPLETED")
	d.await(`caller → airline \[\w+\] book/flight: \{.*"seats":2`)
	assert.Contains(t, gt.Request(t, nil, http.MethodGet, d.await(`^ +schema (\S+)$`), nil, "").Body, `"maximum":9`)

	// The card's label now stands for another ID.
	writeFile(t, ontology, most+"  - {id: 530, label: seats, object: integer, min: 3, max: 4}\n")
	d.await(`takes  seats: an integer from 3 to 4, required$`)
	d.post(d.urlOf("airline")+"/rest/message:send", `{"message": {"parts": [{"mediaType": "application/x-uai-1-readable+json", "data": {"fields": {"seats": 9}}}]}}`)
	d.await(`refused POST .*: Give "seats" an integer from 3 to 4, not 9.$`)
	d.stop()
}

func TestDevFollowsTheCopyOfAnOntologyAndNamesTheFileThatClashesWithIt(t *testing.T) {
	t.Parallel()
	seats := func(name string, most int) string {
		return fmt.Sprintf("name: %s\nversion: 1\nrelations: [{id: 510, label: seats, object: integer, min: 1, max: %d}]\n", name, most)
	}
	server := startDevServer(t, `"name": "Airline", "skills": [{"id": "book"}],
		"capabilities": {"extensions": [{"uri": "urn:x-uai-1:skills", "params": {"book": {"relations": ["seats"]}}}]}`)
	dir, own := t.TempDir(), t.TempDir()
	d := startDev(t, server.address, "--dir", dir, "--ontology", writeFile(t, filepath.Join(own, "travel.yaml"), seats("travel", 9)))
	d.await("^Console")
	writeFile(t, filepath.Join(dir, "ontology.yaml"), seats("travel", 4))
	d.await(`takes  seats: an integer from 1 to 4$`)
	d.stop()

	other := writeFile(t, filepath.Join(own, "trips.yaml"), seats("trips", 9))
	startDev(t, server.address, "--dir", dir, "--ontology", other).requireExit(other + ":3: relation 510 is also defined at " + filepath.Join(dir, "ontology.yaml"))
}
