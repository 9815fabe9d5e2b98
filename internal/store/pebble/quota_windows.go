package pebble

import "golang.org/x/sys/windows"

// errQuota is how a write fails when the user's disk quota is used up.
const errQuota = windows.ERROR_DISK_QUOTA_EXCEEDED
