//go:build !unix

package gateway

// checkCanCreateIn passes every folder: here only creating a file would tell.
func checkCanCreateIn(string) error { return nil }
