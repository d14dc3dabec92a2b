package oracle

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster-registry/muster/internal/pb"
)

// The bounds on one check's history.
const (
	MaxTransitions        = 16
	maxTransitionOutBytes = 200
)

// transition is a pb.Transition in a third of the memory.
type transition struct {
	time    int64
	status  pb.Status
	expired bool
	note    string // the server that expired the check, or else the start of its output
}

// History lists a check's last changes of status, oldest first.
func (s *State) History(node, checkID string) []*pb.Transition {
	history := unpackHistory(s.checks.get(Fold(node), checkID).history)
	if checkID == SerfCheckID && s.Node(node).GetHolder() != "" {
		for _, t := range history {
			t.Output = serfOutput(t.Status)
		}
	}
	return history
}

// extended adds to a check's history if its status is new.
func extended(past []transition, time int64, check *pb.Check) []transition {
	next := transition{time: time, status: check.Status, note: check.Output}
	if check.Expiry != nil {
		next.status, next.expired, next.note = pb.Status_CRITICAL, true, check.Expiry.Server
	} else if len(next.note) > maxTransitionOutBytes {
		// A copy, so that the history does not keep the whole output alive.
		next.note = strings.Clone(strings.ToValidUTF8(next.note[:maxTransitionOutBytes], ""))
	}
	if len(past) > 0 && past[len(past)-1].status == next.status {
		return past
	}
	return slices.Concat(past[max(len(past)-MaxTransitions+1, 0):], []transition{next})
}

func packHistory(history []*pb.Transition) []transition {
	packed := make([]transition, len(history))
	for i, t := range history {
		packed[i] = transition{t.Time, t.Status, t.ExpiredBy != "", cmp.Or(t.ExpiredBy, t.Output)}
	}
	return packed
}

func unpackHistory(packed []transition) (history []*pb.Transition) {
	for _, t := range packed {
		if t.expired {
			history = append(history, &pb.Transition{Time: t.time, Status: t.status, ExpiredBy: t.note})
		} else {
			history = append(history, &pb.Transition{Time: t.time, Status: t.status, Output: t.note})
		}
	}
	return history
}
