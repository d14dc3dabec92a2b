// Package boltfile opens a bbolt file that may be damaged, without a panic and without writing to it.
package boltfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/muster-registry/muster/internal/durable"
)

// ErrInUse means that another process has the file open.
var ErrInUse = errors.New("another process holds it; stop that agent or change -data-dir")

// Options are those with which to open a file for writing, once Prepare has passed it.
func Options() *bbolt.Options {
	return &bbolt.Options{Timeout: 100 * time.Millisecond, FreelistType: bbolt.FreelistMapType}
}

// Prepare creates the file with initialise, which must make a bucket, if it does not exist. It checks the structure,
// and passes the file to read to check the keys and values. A file that bbolt cannot be trusted with gives envelope.ErrDamaged.
func Prepare(path string, initialise, read func(*bbolt.Tx) error) error {
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(path, initialise)
	}
	if err != nil {
		return err
	}
	return inspect(path, read)
}

// create gives the file its name only when it is whole, so an empty one is always a damaged one.
func create(path string, initialise func(*bbolt.Tx) error) error {
	draft := path + ".new"
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	db, err := bbolt.Open(draft, 0o600, Options())
	if err != nil {
		return err
	}
	if err := errors.Join(db.Update(initialise), db.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}

func inspect(path string, read func(*bbolt.Tx) error) (err error) {
	// The pages are checked first, so this is for a disk that fails under the memory map.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged("%v", cause)
		}
	}()
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if _, err := newestMeta(file); err != nil {
		return err
	}
	// Opened for reading, bbolt takes the lock and looks at no other page.
	options := Options()
	options.ReadOnly = true
	db, err := bbolt.Open(path, 0o600, options)
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return ErrInUse
	case err != nil:
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if err := checkPages(file); err != nil {
		return err
	}
	return db.View(read)
}
