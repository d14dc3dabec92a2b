// Package durable makes changes to a directory outlast a power cut.
package durable

import (
	"errors"
	"os"
	"runtime"
)

// SyncDir flushes the names in a directory, as is needed after a rename. Windows has no such call.
func SyncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
