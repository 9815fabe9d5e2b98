//go:build !windows

package pebble

import "syscall"

// noSpaceErrors are the ways in which this system refuses a write for lack of space.
var noSpaceErrors = []error{syscall.ENOSPC, syscall.EDQUOT}
