package localstate

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/boltfile"
	"github.com/muster-registry/muster/internal/seal"
)

// format is the version of the agent's database.
const format seal.Format = 1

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
}

// writes are the keys to change in one transaction. A nil value deletes.
type writes map[string]proto.Message

// disk is what a State needs of its store. Tests make it fail.
type disk interface {
	commit(writes) error
	close() error
}

type store struct {
	db    *bbolt.DB
	count uint64
}

func openStore(path, formerID string) (*store, *stored, error) {
	s, all := &store{}, &stored{settings: &pb.LocalSettings{}, results: map[string]*pb.LocalResult{}}
	err := boltfile.Prepare(path, func(tx *bbolt.Tx) error { return initialise(tx, formerID) }, func(tx *bbolt.Tx) (err error) {
		s.count, err = all.read(tx)
		return err
	})
	if err == nil {
		s.db, err = bbolt.Open(path, 0o600, boltfile.Options())
	}
	switch {
	case errors.Is(err, seal.ErrDamaged):
		return nil, nil, fmt.Errorf("open %s: %w; restore it from a backup, or move it away and register this node's services again", path, err)
	case errors.Is(err, seal.ErrNewer):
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
	return errors.Join(put(bucket, []byte(identityKey), newIdentity(formerID)), put(bucket, []byte(countKey), wrapperspb.UInt64(2)))
}

func newIdentity(formerID string) *pb.LocalIdentity {
	return &pb.LocalIdentity{NodeId: cmp.Or(formerID, uuid.NewString()), Secret: []byte(rand.Text())}
}

func (all *stored) read(tx *bbolt.Tx) (count uint64, err error) {
	bucket := tx.Bucket(bucketName)
	if bucket == nil {
		return 0, fmt.Errorf("%w, or not an agent's database", seal.ErrDamaged)
	}
	var wanted wrapperspb.UInt64Value
	if err := format.Open([]byte(countKey), bucket.Get([]byte(countKey)), &wanted); err != nil {
		return 0, err
	}
	err = bucket.ForEach(func(key, value []byte) error {
		if count++; count > wanted.Value || len(key) == 0 {
			return fmt.Errorf("%w: it holds records that were never written", seal.ErrDamaged)
		}
		if slot := all.slot(string(key[:1]), string(key[1:])); slot != nil {
			return format.Open(key, value, slot)
		}
		return cmp.Or(format.Check(key, value), fmt.Errorf("%w (it holds a kind of record that this one does not know)", seal.ErrNewer))
	})
	if err == nil && (count != wanted.Value || all.identity == nil) {
		err = fmt.Errorf("%w: it holds %d records of %d", seal.ErrDamaged, count, wanted.Value)
	}
	if err == nil && slices.ContainsFunc(all.checks, func(c *pb.LocalCheck) bool { return all.results[c.Id] == nil }) {
		err = fmt.Errorf("%w: a check has no result", seal.ErrDamaged)
	}
	return count, err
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

func (s *store) commit(changes writes) error {
	count := s.count
	err := s.db.Update(func(tx *bbolt.Tx) (err error) {
		bucket := tx.Bucket(bucketName)
		for name, value := range changes {
			key := []byte(name)
			if bucket.Get(key) != nil {
				count--
			}
			if value == nil {
				err = bucket.Delete(key)
			} else {
				count++
				err = put(bucket, key, value)
			}
			if err != nil {
				return err
			}
		}
		if count == s.count {
			return nil
		}
		return put(bucket, []byte(countKey), wrapperspb.UInt64(count))
	})
	if err != nil {
		return fmt.Errorf("save to %s: %w", s.db.Path(), err)
	}
	s.count = count
	return nil
}

func (s *store) close() error { return s.db.Close() }

func put(bucket *bbolt.Bucket, key []byte, value proto.Message) error {
	sealed, err := format.Seal(key, value)
	if err != nil {
		return err
	}
	return bucket.Put(key, sealed)
}
