package checks

import (
	"cmp"
	"fmt"

	"github.com/muster-registry/muster/internal/pb"
)

// tally applies a check's thresholds to its runs. As in Consul, a run that
// warns counts as a success.
type tally struct {
	beforePassing, beforeWarning, beforeCritical uint64

	status              pb.Status
	successes, failures uint64 // in a row
}

func newTally(def *pb.CheckDefinition, from Standing) tally {
	t := tally{
		beforePassing:  uint64(def.GetSuccessBeforePassing()),
		beforeWarning:  uint64(cmp.Or(def.GetFailuresBeforeWarning(), def.GetFailuresBeforeCritical())),
		beforeCritical: uint64(def.GetFailuresBeforeCritical()),
		status:         from.Status,
	}
	if from.Overdue {
		t.distrust()
	}
	return t
}

// distrust makes the next failure critical, when no run says that the target did not fail meanwhile.
func (t *tally) distrust() { t.failures = t.beforeCritical }

// add counts one run. If a threshold keeps the status from following it, add
// returns a remark to put before the output.
func (t *tally) add(seen pb.Status) (remark string) {
	if seen != pb.Status_CRITICAL {
		t.successes, t.failures = t.successes+1, 0
		if seen < t.status && t.successes < t.beforePassing {
			return fmt.Sprintf("[success %d of %d needed to recover] ", t.successes, t.beforePassing)
		}
		t.status = seen
		return ""
	}

	t.successes, t.failures = 0, t.failures+1
	// A failure never improves a status, even below the threshold for critical.
	if t.status == pb.Status_CRITICAL || t.failures >= t.beforeCritical {
		t.status = pb.Status_CRITICAL
		return ""
	}
	if t.failures >= t.beforeWarning {
		t.status = pb.Status_WARNING
	}
	return fmt.Sprintf("[failure %d of %d before critical] ", t.failures, t.beforeCritical)
}
