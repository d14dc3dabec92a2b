package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/muster-registry/muster/internal/seal"
)

func fill(tx *bbolt.Tx) error {
	bucket, err := tx.CreateBucket([]byte("b"))
	for i := 0; i < 100 && err == nil; i++ {
		err = bucket.Put(fmt.Append(nil, i), make([]byte, 100*i))
	}
	return err
}

func visit(tx *bbolt.Tx) error {
	return tx.Bucket([]byte("b")).ForEach(func(_, _ []byte) error { return nil })
}

func TestFailedCreationLeavesNoFile(t *testing.T) {
	path, cause := filepath.Join(t.TempDir(), "db"), errors.New("disk full")
	if err := Prepare(path, func(*bbolt.Tx) error { return cause }, visit); !errors.Is(err, cause) {
		t.Fatalf("got %v", err)
	}
	if err := Prepare(path, fill, visit); err != nil {
		t.Fatal(err)
	}
}

// Reading every key finds none of these. The next write would destroy data.
func TestDamagedBookkeepingIsFound(t *testing.T) {
	path, size := filepath.Join(t.TempDir(), "db"), os.Getpagesize()
	err := Prepare(path, fill, visit)
	sound, readErr := os.ReadFile(path)
	var m meta // the first commit's is on page 0
	_, decodeErr := binary.Decode(sound, binary.NativeEndian, &m)
	if err := errors.Join(err, readErr, decodeErr); err != nil {
		t.Fatal(err)
	}
	root, freelist := binary.NativeEndian.Uint64(m.Root[:]), sound[int(m.Freelist)*size:]
	for name, damage := range map[string]func(){
		"a page in use is listed as free": func() { binary.NativeEndian.PutUint64(freelist[16:], root) },
		"a page is far too long":          func() { binary.NativeEndian.PutUint32(sound[int(root)*size+12:], 1<<31) },
		"the free list is of no type":     func() { binary.NativeEndian.PutUint16(freelist[8:], 0) },
	} {
		original := bytes.Clone(sound)
		damage()
		path := filepath.Join(t.TempDir(), "db")
		if err := errors.Join(os.WriteFile(path, sound, 0o600), Prepare(path, fill, visit)); !errors.Is(err, seal.ErrDamaged) {
			t.Errorf("%s: got %v", name, err)
		}
		copy(sound, original)
	}
}
