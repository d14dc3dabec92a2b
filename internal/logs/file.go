package logs

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Rotation says when a log file is put aside, and how many old ones stay.
type Rotation struct {
	// After and Bytes are each 0 for never.
	After time.Duration
	Bytes int64
	// Keep is 0 to keep all, and negative to keep none.
	Keep int
}

// File is a log that keeps its name. A full one is renamed to carry the time, in nanoseconds,
// as Consul's are. It is not safe for concurrent use; a slog handler writes one record at a time.
//
// The libraries for this count in whole megabytes, name old files otherwise, and cannot keep none.
type File struct {
	path     string
	rotation Rotation
	file     *os.File
	opened   time.Time
	size     int64
}

// OpenFile appends to path. If that is a directory or ends in a separator, the file in it is muster.log.
func OpenFile(path string, rotation Rotation) (*File, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() || os.IsPathSeparator(path[len(path)-1]) {
		path = filepath.Join(path, "muster.log")
	}
	f := &File{path: path, rotation: rotation}
	return f, f.open()
}

func (f *File) open() error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	f.file, f.opened, f.size = file, time.Now(), info.Size()
	return nil
}

func (f *File) Write(record []byte) (int, error) {
	var rotateErr error
	if r := f.rotation; r.After > 0 && time.Since(f.opened) >= r.After || r.Bytes > 0 && f.size >= r.Bytes {
		rotateErr = f.rotate()
	}
	n, err := f.file.Write(record)
	f.size += int64(n)
	return n, errors.Join(rotateErr, err)
}

func (f *File) rotate() error {
	extension := filepath.Ext(f.path)
	stem, extension := strings.TrimSuffix(f.path, extension)+"-", cmp.Or(extension, ".log")
	err := errors.Join(f.file.Close(), os.Rename(f.path, stem+strconv.FormatInt(time.Now().UnixNano(), 10)+extension), f.open())
	if err != nil || f.rotation.Keep == 0 {
		return err
	}
	dir, prefix := filepath.Dir(stem), filepath.Base(stem)
	entries, err := os.ReadDir(dir) // in the order of their names, so oldest first
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool {
		stamp, ours := strings.CutPrefix(strings.TrimSuffix(entry.Name(), extension), prefix)
		return !ours || len(stamp) < 18 || strings.Trim(stamp, "0123456789") != ""
	})
	for _, old := range entries[:max(len(entries)-max(f.rotation.Keep, 0), 0)] {
		err = errors.Join(err, os.Remove(filepath.Join(dir, old.Name())))
	}
	return err
}

// Close closes the current file.
func (f *File) Close() error { return f.file.Close() }
