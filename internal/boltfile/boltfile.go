// Package boltfile opens a bbolt file that may be damaged, without a panic and without writing to it.
package boltfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/muster-registry/muster/internal/seal"
)

// ErrInUse means that another process has the file open.
var ErrInUse = errors.New("another process holds it; stop that agent or change -data-dir")

// Options are those with which to open a file for writing, once Prepare has passed it.
func Options() *bbolt.Options {
	return &bbolt.Options{Timeout: 100 * time.Millisecond, FreelistType: bbolt.FreelistMapType}
}

// Prepare creates the file with initialise if it does not exist, and passes it to read, which
// should visit all of it. A file that bbolt cannot be trusted with gives seal.ErrDamaged.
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
	if err := os.Rename(draft, path); err != nil || runtime.GOOS == "windows" {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func inspect(path string, read func(*bbolt.Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", seal.ErrDamaged, cause)
		}
	}()
	if err := checkMetaPages(path); err != nil {
		return err
	}
	options := Options()
	options.ReadOnly, options.PreLoadFreelist = true, true
	db, err := bbolt.Open(path, 0o600, options)
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return ErrInUse
	case err != nil:
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return db.View(func(tx *bbolt.Tx) error {
		if err := checkPageSpans(tx); err != nil {
			return err
		}
		if err := read(tx); err != nil {
			return err
		}
		return checkStructure(tx)
	})
}

// checkPageSpans requires the pages to lie end to end. A wrong length would send checkStructure through billions of them.
func checkPageSpans(tx *bbolt.Tx) error {
	id, end := 2, int(tx.Size())/tx.DB().Info().PageSize
	for id < end {
		page, err := tx.Page(id)
		if err != nil {
			return fmt.Errorf("%w: %w", seal.ErrDamaged, err)
		}
		if id++; page.Type != "free" {
			id += page.OverflowCount
		}
	}
	if id != end {
		return fmt.Errorf("%w: a page runs past its end", seal.ErrDamaged)
	}
	return nil
}

// checkStructure finds damage that reading does not, such as a page in use that the next write would take for free.
// It must come after the read: bbolt checks on another goroutine, where a fault cannot be recovered from.
func checkStructure(tx *bbolt.Tx) (first error) {
	for err := range tx.Check() {
		if first == nil {
			first = fmt.Errorf("%w: %w", seal.ErrDamaged, err)
		}
	}
	return first
}

// meta is the start of each of the first two pages of a bbolt file.
type meta struct {
	PageHeader                      [16]byte
	Magic, Version, PageSize, Flags uint32
	Root                            [16]byte
	Freelist, Pages, Txn, Checksum  uint64
}

// checkMetaPages insists on both. With one bad, bbolt silently falls back to the commit before the last.
func checkMetaPages(path string) (err error) {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()

	var offset, needed int64
	for page := range 2 {
		var m meta
		raw := make([]byte, binary.Size(m))
		if _, err := file.ReadAt(raw, offset); err != nil {
			return fmt.Errorf("%w: read header page %d: %w", seal.ErrDamaged, page, err)
		}
		sum := fnv.New64a()
		sum.Write(raw[len(m.PageHeader) : len(raw)-sum.Size()])
		if _, err := binary.Decode(raw, binary.NativeEndian, &m); err != nil || m.Checksum != sum.Sum64() {
			return fmt.Errorf("%w: header page %d has a bad checksum", seal.ErrDamaged, page)
		}
		offset, needed = int64(m.PageSize), max(needed, int64(m.Pages)*int64(m.PageSize))
	}
	info, err := file.Stat()
	if err == nil && info.Size() < needed {
		return fmt.Errorf("%w: it is cut off at %d of %d bytes", seal.ErrDamaged, info.Size(), needed)
	}
	return err
}
