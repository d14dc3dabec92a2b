package catalog

import (
	"slices"
	"strings"

	"github.com/muster-registry/muster/catalog/pb"
)

// The bounds on one check's history.
const (
	MaxTransitions        = 16
	maxTransitionOutBytes = 200
)

// History lists a check's last changes of status, oldest first.
func (s *State) History(node, checkID string) []*pb.Transition {
	return s.histories.get(key{Fold(node), checkID}).GetTransitions()
}

// remember adds to a check's history if its status is new.
func (t *Txn) remember(node string, check *pb.Check) {
	next := &pb.Transition{Time: t.time, Status: check.Status}
	if check.Expiry != nil {
		next.Status, next.ExpiredBy = pb.Status_CRITICAL, check.Expiry.Server
	} else if next.Output = check.Output; len(next.Output) > maxTransitionOutBytes {
		// A copy, so that the history does not keep the whole output alive.
		next.Output = strings.Clone(strings.ToValidUTF8(check.Output[:maxTransitionOutBytes], ""))
	}
	past := t.History(node, check.Id)
	if len(past) > 0 && past[len(past)-1].Status == next.Status {
		return
	}
	kept := past[max(len(past)-MaxTransitions+1, 0):]
	t.histories.set(key{node, check.Id}, &pb.History{CheckId: check.Id, Transitions: slices.Concat(kept, []*pb.Transition{next})})
}
