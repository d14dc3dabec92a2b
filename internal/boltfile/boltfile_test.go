package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/muster-registry/muster/internal/envelope"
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

// No checksum of a value finds these.
func TestDamagedBookkeepingIsFound(t *testing.T) {
	path, size := filepath.Join(t.TempDir(), "db"), os.Getpagesize()
	err := Prepare(path, fill, visit)
	sound, readErr := os.ReadFile(path)
	var m meta // the first commit's is on page 0
	_, decodeErr := binary.Decode(sound, native, &m)
	if err := errors.Join(err, readErr, decodeErr); err != nil {
		t.Fatal(err)
	}
	root, freelist := m.Root, sound[int(m.Freelist)*size:]
	branch := native.Uint64(sound[int(root)*size+headerSize+elementSize+len("b"):])
	firstChild := sound[int(branch)*size+headerSize+8:]
	leaf := sound[int(native.Uint64(firstChild))*size:]
	for name, damage := range map[string]func(){
		"a page in use is listed as free": func() { native.PutUint64(freelist[16:], root) },
		"a page is its own child":         func() { native.PutUint64(firstChild, branch) },
		"a page has lost its last key":    func() { native.PutUint16(leaf[10:], native.Uint16(leaf[10:])-1) },
		"every bucket is gone":            func() { native.PutUint16(sound[int(root)*size+10:], 0) },
		"a page is far too long":          func() { native.PutUint32(sound[int(root)*size+12:], 1<<31) },
		"the free list is of no type":     func() { native.PutUint16(freelist[8:], 0) },
	} {
		original := bytes.Clone(sound)
		damage()
		path := filepath.Join(t.TempDir(), "db")
		if err := errors.Join(os.WriteFile(path, sound, 0o600), Prepare(path, fill, visit)); !errors.Is(err, envelope.ErrDamaged) {
			t.Errorf("%s: got %v", name, err)
		}
		copy(sound, original)
	}
}

// The check must ask no more of a file than bbolt always gives, or it would refuse sound ones.
func TestWhateverBboltWritesIsSound(t *testing.T) {
	path, random := filepath.Join(t.TempDir(), "db"), rand.New(rand.NewPCG(1, 1))
	options := Options()
	options.NoSync = true
	for round := range 300 {
		if err := Prepare(path, fill, visit); err != nil {
			t.Fatalf("round %d: %v", round, err)
		}
		db, err := bbolt.Open(path, 0o600, options)
		if err != nil {
			t.Fatal(err)
		}
		err = db.Update(func(tx *bbolt.Tx) (err error) {
			bucket, from, adding := tx.Bucket([]byte("b")), random.IntN(1000), random.IntN(2) == 0
			for n := range random.IntN(300) {
				if key := fmt.Appendf(nil, "%0200d", from+n); adding {
					err = errors.Join(err, bucket.Put(key, make([]byte, random.IntN(1<<random.IntN(14)))))
				} else {
					err = errors.Join(err, bucket.Delete(key))
				}
			}
			for key, _ := bucket.Cursor().First(); round%50 == 49 && key != nil && err == nil; key, _ = bucket.Cursor().First() {
				err = bucket.Delete(key)
			}
			return err
		})
		if err := errors.Join(err, db.Close()); err != nil {
			t.Fatal(err)
		}
	}
}
