// Package harness has what the benchmark and the fault run both need to build the gateway,
// run it as a child process, and watch it from outside.
package harness

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/procfs"

	"github.com/uaigateway/uai-gateway/internal/chans"
)

// GatewayPackage is the import path of the gateway's program.
const GatewayPackage = "github.com/uaigateway/uai-gateway/cmd/gateway"

// Command returns a command that a terminal's interrupt does not reach, so that the caller can
// end it in good order. It is killed when ctx ends, or when this process ends in any way.
func Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...) //nolint:gosec // go, this program, or the gateway under test
	cmd.SysProcAttr, cmd.WaitDelay = childAttributes(), time.Minute
	return cmd
}

// Run runs a command, which must have an argument, to its end. An error has the command's output.
func Run(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", filepath.Base(cmd.Path), cmd.Args[1], err, output)
	}
	return nil
}

// Build builds the gateway into a file, with more variables and flags for "go build". The
// working directory must be within the repository.
func Build(ctx context.Context, file string, environment []string, flags ...string) error {
	cmd := Command(ctx, "go", "build", "-o", file)
	cmd.Args, cmd.Env = append(append(cmd.Args, flags...), GatewayPackage), append(os.Environ(), environment...)
	return Run(cmd)
}

// Memory returns a process's resident bytes, and the most that they have been. It fails once the process has ended.
func Memory(pid int) (resident, peak float64, err error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0, err
	}
	status, err := process.NewStatus()
	if err == nil && status.VmHWM == 0 {
		err = fmt.Errorf("process %d has ended", pid)
	}
	return float64(status.VmRSS), float64(status.VmHWM), err
}

var adminClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}

// Get reads a page from the address of an admin listener, and fails unless its status is 200.
func Get(ctx context.Context, admin, path string) error {
	return copyPage(ctx, io.Discard, admin, path)
}

// Gauge returns the sum of a gauge's series, from the address of an admin listener. It fails if there are none.
func Gauge(ctx context.Context, admin, name string) (sum float64, err error) {
	var page bytes.Buffer
	if err := copyPage(ctx, &page, admin, "/metrics"); err != nil {
		return 0, err
	}
	families, err := new(expfmt.TextParser).TextToMetricFamilies(&page)
	if err != nil {
		return 0, err
	}
	if families[name] == nil {
		return 0, fmt.Errorf("the metrics have no %s", name)
	}
	for _, series := range families[name].GetMetric() {
		sum += series.GetGauge().GetValue()
	}
	return sum, nil
}

func copyPage(ctx context.Context, to io.Writer, admin, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+admin+path, nil)
	if err != nil {
		return err
	}
	response, err := adminClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	_, err = io.Copy(to, response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", path, response.Status)
	}
	return err
}

// Sleep waits for a time. If ctx ends first, it returns the cause.
func Sleep(ctx context.Context, d time.Duration) error {
	chans.Sleep(ctx, d)
	return context.Cause(ctx)
}
