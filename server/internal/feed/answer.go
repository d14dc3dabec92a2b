package feed

import (
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
)

// Reader is who an answer is for.
type Reader struct {
	Rights *acl.Authorizer
	// RightsHash differs whenever Rights would decide differently.
	RightsHash uint64
	// Cursor is from the reader's last answer, or nil.
	Cursor *pb.Cursor
	// Offset turns a reading of this server's clock into the earliest that the reader's can be.
	Offset time.Duration
}

// Answer tells a reader what has changed. It returns nil while that depends on a lease that is
// unknown; the feed's watchers are woken when it no longer is.
func (f *Feed) Answer(reader Reader) *pb.Answer {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hub.mu.Lock()
	f.woken, f.hub.read = false, true
	f.hub.mu.Unlock()

	now := f.hub.clock.Now()
	deadline := f.leftOutUntil(now)
	if deadline == unknown {
		return nil
	}
	state := f.refresh(now)
	if first, found := f.byDeadline.Min(); found {
		deadline = min(deadline, first.deadline)
	}
	if deadline != unknown {
		deadline = min(deadline, f.livingUntil(now))
	}
	if deadline == unknown {
		return nil
	}
	goodUntil := min(now+lease.ViewLife, deadline+lease.ViewGrace)

	answer := &pb.Answer{
		Epoch: state.Epoch, Index: state.TopicIndex(f.topic), Applied: state.Index,
		AsOf: int64(now + reader.Offset), GoodUntil: int64(goodUntil + reader.Offset), Overlaid: f.overlaid > 0,
	}
	if c := reader.Cursor; c != nil && c.Feed == f.id && c.Rights == reader.RightsHash && c.Sequence >= f.horizon {
		answer.From, answer.Filtered = c.Sequence, c.Filtered
	} else {
		answer.Whole = true
	}
	hiddenChange, hiddenNow := false, false
	f.bySequence.Ascend(&row{sequence: answer.From + 1}, func(r *row) bool {
		switch {
		case !visible(reader.Rights, r.entry):
			hiddenChange, hiddenNow = true, hiddenNow || !r.removed
		case !r.removed:
			answer.Entries = append(answer.Entries, f.toSend(r.entry))
		case !answer.Whole:
			answer.Removed = append(answer.Removed, r.key)
		}
		return true
	})
	if hiddenNow {
		answer.Filtered = true
	} else if hiddenChange { // the last hidden row may have gone
		f.bySequence.Scan(func(r *row) bool {
			answer.Filtered = !r.removed && !visible(reader.Rights, r.entry)
			return !answer.Filtered
		})
	}
	answer.Cursor = &pb.Cursor{Feed: f.id, Sequence: f.sequence, Rights: reader.RightsHash, Filtered: answer.Filtered}
	return answer
}

// toSend leaves out of a list of checks what only describes their nodes and services. Maps are slow to encode.
func (f *Feed) toSend(entry *pb.Entry) *pb.Entry {
	if f.topic.Kind != pb.TopicKind_TOPIC_STATE {
		return entry
	}
	lean := &pb.Entry{Key: entry.Key, Node: &pb.Node{Name: entry.Node.Name, Meta: entry.Node.Meta}, Checks: entry.Checks}
	if service := entry.Service; service != nil {
		lean.Service = &pb.Service{Id: service.Id, Name: service.Name, Tags: service.Tags}
	}
	return lean
}

func visible(rights *acl.Authorizer, entry *pb.Entry) bool {
	return rights.MaySee(entry.Node.GetName(), entry.Service.GetName())
}
