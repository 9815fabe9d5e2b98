package pebble

import "golang.org/x/sys/windows"

// noSpaceErrors are the ways in which this system refuses a write for lack of space.
var noSpaceErrors = []error{windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL, windows.ERROR_DISK_QUOTA_EXCEEDED}
