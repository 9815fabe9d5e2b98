//go:build !windows

package pebble

import "syscall"

// errQuota is how a write fails when the user's disk quota is used up.
const errQuota = syscall.EDQUOT
