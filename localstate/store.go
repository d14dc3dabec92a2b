package localstate

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"
	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster-registry/muster/internal/boltfile"
	"github.com/muster-registry/muster/internal/envelope"
	"github.com/muster-registry/muster/internal/pb"
)

// format is the version of the agent's database.
const format envelope.Format = 1

// The database is one bucket; see docs/formats.md. The first byte of a key says what its value is, and an ID follows.
var bucketName = []byte("muster")

const (
	countKey      = "#" // the number of keys, so that a lost page cannot pass for a removal
	identityKey   = "i"
	settingsKey   = "o"
	servicePrefix = "s"
	checkPrefix   = "c"
	resultPrefix  = "r" // apart from the check, so that a heartbeat writes little
)

// stored is the whole of a database.
type stored struct {
	identity *pb.LocalIdentity
	settings *pb.LocalSettings
	services []*pb.LocalService
	checks   []*pb.LocalCheck
	results  map[string]*pb.LocalResult
	// miscounted says that the file's count of its keys is wrong, and was written by a release whose count can be.
	miscounted bool
}

// Writes are the keys to change in one transaction. A nil value deletes.
type Writes map[string]proto.Message

// Disk is what a State needs of its store.
type Disk interface {
	Commit(Writes) error
	Close() error
}

type store struct {
	db *bbolt.DB
	// transact is db.Update, except in tests of a failed flush.
	transact func(func(*bbolt.Tx) error) error
	// undo holds what the keys of a failed commit were before it, if it stands all the same. A nil value was absent.
	undo map[string][]byte
}

// countIsSound reports whether the commit with an ID marked its count as read from the file. The first
// release kept the count in memory, where a failed flush could make it wrong, and never sets this mark.
func countIsSound(bucket *bbolt.Bucket, txID int) bool { return bucket.Sequence() == uint64(txID) }

func markCountSound(bucket *bbolt.Bucket) error { return bucket.SetSequence(uint64(bucket.Tx().ID())) }

func openStore(path, formerID string) (*store, *stored, error) {
	s, all := &store{}, &stored{settings: &pb.LocalSettings{}, results: map[string]*pb.LocalResult{}}
	err := boltfile.Prepare(path, func(tx *bbolt.Tx) error { return initialise(tx, formerID) }, all.read)
	if err == nil {
		s.db, err = bbolt.Open(path, 0o600, boltfile.Options())
		s.transact = s.db.Update
	}
	switch {
	case errors.Is(err, envelope.ErrDamaged):
		return nil, nil, fmt.Errorf("open %s: %w; restore it from a backup, or move it away and register this node's services again", path, err)
	case errors.Is(err, envelope.ErrNewer):
		return nil, nil, fmt.Errorf("open %s: %w; run that version, or move the file away and register this node's services again", path, err)
	case err != nil:
		return nil, nil, fmt.Errorf("open %s: %w", path, err)
	}
	return s, all, nil
}

func initialise(tx *bbolt.Tx, formerID string) error {
	bucket, err := tx.CreateBucket(bucketName)
	if err != nil {
		return err
	}
	return errors.Join(put(bucket, []byte(identityKey), newIdentity(formerID)), put(bucket, []byte(countKey), wrapperspb.UInt64(2)), markCountSound(bucket))
}

func newIdentity(formerID string) *pb.LocalIdentity {
	return &pb.LocalIdentity{NodeId: cmp.Or(formerID, uuid.NewString()), Secret: []byte(rand.Text())}
}

func (all *stored) read(tx *bbolt.Tx) error {
	bucket := tx.Bucket(bucketName)
	if bucket == nil {
		return fmt.Errorf("%w, or not an agent's database", envelope.ErrDamaged)
	}
	wanted, err := storedCount(bucket)
	if err != nil {
		return err
	}
	var count uint64
	err = bucket.ForEach(func(key, value []byte) error {
		count++
		if len(key) == 0 {
			return fmt.Errorf("%w: it holds records that were never written", envelope.ErrDamaged)
		}
		if slot := all.slot(string(key[:1]), string(key[1:])); slot != nil {
			return format.Open(key, value, slot)
		}
		return cmp.Or(format.Check(key, value), fmt.Errorf("%w (it holds a kind of record that this one does not know)", envelope.ErrNewer))
	})
	all.miscounted = count != wanted
	switch {
	case err != nil:
		return err
	case all.identity == nil, all.miscounted && countIsSound(bucket, tx.ID()):
		return fmt.Errorf("%w: it holds %d records of %d", envelope.ErrDamaged, count, wanted)
	case slices.ContainsFunc(all.checks, func(c *pb.LocalCheck) bool { return all.results[c.Id] == nil }):
		return fmt.Errorf("%w: a check has no result", envelope.ErrDamaged)
	}
	return nil
}

func storedCount(bucket *bbolt.Bucket) (uint64, error) {
	var count wrapperspb.UInt64Value
	err := format.Open([]byte(countKey), bucket.Get([]byte(countKey)), &count)
	return count.Value, err
}

// slot makes room for the value under a key. It is nil for an unknown kind.
func (all *stored) slot(prefix, id string) proto.Message {
	switch prefix {
	case identityKey:
		all.identity = &pb.LocalIdentity{}
		return all.identity
	case settingsKey:
		return all.settings
	case servicePrefix:
		all.services = append(all.services, &pb.LocalService{})
		return all.services[len(all.services)-1]
	case checkPrefix:
		all.checks = append(all.checks, &pb.LocalCheck{})
		return all.checks[len(all.checks)-1]
	case resultPrefix:
		all.results[id] = &pb.LocalResult{}
		return all.results[id]
	case countKey:
		return &wrapperspb.UInt64Value{}
	default:
		return nil
	}
}

// commit makes all of the changes or none. If bbolt's last flush fails, its transaction
// stands though it returns an error, so what that changed is then put back.
func (s *store) Commit(changes Writes) error {
	err := s.update(changes)
	if err != nil && len(s.undo) > 0 {
		err = errors.Join(err, s.update(nil))
	}
	if err != nil {
		return fmt.Errorf("save to %s: %w", s.db.Path(), err)
	}
	return nil
}

// update makes one transaction of what is left to undo, and then the changes.
func (s *store) update(changes Writes) error {
	var txID int
	before := make(map[string][]byte, len(changes))
	err := s.transact(func(tx *bbolt.Tx) error {
		txID = tx.ID()
		return s.write(tx.Bucket(bucketName), changes, before)
	})
	if err == nil {
		s.undo = nil
		return nil
	}
	return errors.Join(err, s.db.View(func(tx *bbolt.Tx) error {
		if tx.ID() == txID {
			s.undo = before
		}
		return nil
	}))
}

// write notes in before what each of the changes replaces.
func (s *store) write(bucket *bbolt.Bucket, changes Writes, before map[string][]byte) error {
	stored, err := storedCount(bucket)
	if err != nil {
		return err
	}
	keys := countedBucket{bucket, stored}
	if !countIsSound(bucket, bucket.Tx().ID()-1) {
		keys.count = uint64(bucket.Stats().KeyN)
	}
	for key, sealed := range s.undo {
		if _, err := keys.swap(key, sealed); err != nil {
			return err
		}
	}
	// bbolt splits a page only at the commit, so many keys in no order would take quadratic time.
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		var sealed []byte
		if value := changes[key]; value != nil {
			if sealed, err = format.Seal([]byte(key), value); err != nil {
				return err
			}
		}
		if before[key], err = keys.swap(key, sealed); err != nil {
			return err
		}
	}
	if keys.count != stored {
		err = put(bucket, []byte(countKey), wrapperspb.UInt64(keys.count))
	}
	return errors.Join(err, markCountSound(bucket))
}

type countedBucket struct {
	bucket *bbolt.Bucket
	count  uint64
}

// swap sets a key or, with nil, deletes it. It returns a copy of the old value.
func (b *countedBucket) swap(name string, sealed []byte) (old []byte, err error) {
	key := []byte(name)
	old = bytes.Clone(b.bucket.Get(key))
	if old != nil {
		b.count--
	}
	if sealed == nil {
		return old, b.bucket.Delete(key)
	}
	b.count++
	return old, b.bucket.Put(key, sealed)
}

func (s *store) Close() (err error) {
	if len(s.undo) > 0 {
		err = s.Commit(nil)
	}
	return errors.Join(err, s.db.Close())
}

func put(bucket *bbolt.Bucket, key []byte, value proto.Message) error {
	sealed, err := format.Seal(key, value)
	if err != nil {
		return err
	}
	return bucket.Put(key, sealed)
}
