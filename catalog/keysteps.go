package catalog

import "github.com/muster-registry/muster/internal/pb"

func (s *State) readKey(step *pb.KeyStep, r *results) *pb.Failure {
	name, key := step.Name, s.Key(step.Name)
	switch verb := step.Verb; {
	case verb == pb.Verb_VERB_GET_TREE:
		for _, key := range s.Keys(name) {
			if failure := r.addKey(key); failure != nil {
				return failure
			}
		}
	case verb == pb.Verb_VERB_CHECK_NOT_EXISTS:
		if key != "" {
			return unmet("key %q exists", name)
		}
	case verb == pb.Verb_VERB_GET_OR_EMPTY && key == "":
		r.add(&pb.Result{Key: &pb.Key{Name: name}})
	case key == "":
		return unmet("key %q doesn't exist", name)
	case verb == pb.Verb_VERB_GET, verb == pb.Verb_VERB_GET_OR_EMPTY:
		return r.addKey(key)
	case verb == pb.Verb_VERB_CHECK_INDEX && key.ModifyIndex() != step.Index:
		return unmet("failed index check for key %q: its ModifyIndex is %d, not %d", name, key.ModifyIndex(), step.Index)
	case verb == pb.Verb_VERB_CHECK_SESSION && key.Session() != Fold(step.Session):
		return unmet("failed session check for key %q: its holder is %q, not %q", name, key.Session(), step.Session)
	default:
		r.add(&pb.Result{Key: key.withoutValue()})
	}
	return nil
}

func (t *Txn) writeKey(step *pb.KeyStep, r *results, quota uint64) *pb.Failure {
	old := t.Key(step.Name)
	if failure := t.checkCondition(step, old); failure != nil {
		return failure
	}
	switch step.Verb {
	case pb.Verb_VERB_DELETE, pb.Verb_VERB_DELETE_CAS:
		t.deleteKey(step.Name)
		return nil
	case pb.Verb_VERB_DELETE_TREE:
		t.deleteTree(step.Name)
		return nil
	}

	was, is := uint64(0), sizeOf(step.Name, len(step.Value))
	if old != "" {
		was = sizeOf(step.Name, len(old.value()))
	}
	if is > was && t.keys.size+is-was > quota {
		return failed(pb.FailureKind_FAILURE_QUOTA, "the keys would take over %d bytes, which is the servers' limits.kv_quota; delete some, or raise it", quota)
	}
	before := old.withoutValue()
	key := &pb.Key{Name: step.Name, Value: step.Value, Flags: step.Flags, Session: before.GetSession(), LockIndex: before.GetLockIndex()}
	switch {
	case step.Verb == pb.Verb_VERB_UNLOCK:
		key.Session = ""
	case step.Verb == pb.Verb_VERB_LOCK && key.Session == "":
		key.Session, key.LockIndex = Fold(step.Session), key.LockIndex+1
		t.removeLockDelay(step.Name)
	}
	t.putKey(key, old)
	key.Value = nil
	r.add(&pb.Result{Key: key})
	return nil
}

// checkCondition says why a step that writes may not. As in Consul, a key that is gone is deleted at any index.
func (s *State) checkCondition(step *pb.KeyStep, old StoredKey) *pb.Failure {
	name, holder, stale := step.Name, old.Session(), old.ModifyIndex() != step.Index
	switch verb := step.Verb; {
	case verb == pb.Verb_VERB_CAS && stale:
		return unmet("failed to set key %q, index is stale", name)
	case verb == pb.Verb_VERB_DELETE_CAS && stale && old != "":
		return unmet("failed to delete key %q, index is stale", name)
	case (verb == pb.Verb_VERB_LOCK || verb == pb.Verb_VERB_UNLOCK) && step.Session == "":
		return failed(pb.FailureKind_FAILURE_INVALID, "missing session: a lock is taken and released with the ID of one")
	case verb == pb.Verb_VERB_UNLOCK && holder != Fold(step.Session):
		return unmet("failed to unlock key %q, lock isn't held, or is held by another session", name)
	case verb != pb.Verb_VERB_LOCK:
	case s.Session(step.Session) == nil:
		return failed(pb.FailureKind_FAILURE_SESSION, "invalid session %q: it has ended, or never began", step.Session)
	case holder != "" && holder != Fold(step.Session):
		return unmet("failed to lock key %q, lock is already held", name)
	case s.LockDelay(name) != nil && s.LockDelay(name).Index != step.PassedDelay:
		return unmet("failed to lock key %q due to lock delay", name)
	}
	return nil
}
