package gateway

import (
	"errors"
	"fmt"
	"os"
	"slices"
)

// refuseSpecialFiles returns an error for each pipe, socket or device. Reading one could block for
// ever, and with it every later reload. A folder or a missing file is left to its reader, which
// fails at once and names the setting.
func refuseSpecialFiles(files ...string) error {
	var faults []error
	for _, file := range slices.Compact(slices.Sorted(slices.Values(files))) {
		info, err := os.Stat(file)
		if err == nil && !info.Mode().IsRegular() && !info.IsDir() {
			faults = append(faults, fmt.Errorf("%s is a pipe, a socket or a device: put a regular file in its place", file))
		}
	}
	return errors.Join(faults...)
}
