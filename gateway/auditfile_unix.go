//go:build unix

package gateway

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// checkCanCreateIn asks the system whether this user may create files in a folder.
func checkCanCreateIn(dir string) error {
	if err := unix.Access(dir, unix.W_OK|unix.X_OK); err != nil {
		return &fs.PathError{Op: "create a file in", Path: dir, Err: err}
	}
	return nil
}
