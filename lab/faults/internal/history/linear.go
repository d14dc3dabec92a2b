package history

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

// searchLimit bounds the search for an order of one key's accesses in one round.
const searchLimit = 20 * time.Second

// What is done to a key, which is a service on an external node.
const (
	Put     Verb = "put" // of "", a deregistration
	Get     Verb = "get"
	Save    Verb = "save"    // a snapshot
	Restore Verb = "restore" // the last snapshot
)

// Access is a catalog write or a consistent read of one key. No Value other than "" is put twice.
type Access struct {
	Op
	Node, Key, Value string
}

func (a Access) String() string { return fmt.Sprintf("%v, %q, on %s", a.Op, a.Value, a.Node) }

type register struct{ value, saved string }

// Linearizable demands one order of each key's accesses that explains every read. A snapshot is part of the model, and
// so a restore excuses nothing. A search that runs out of time is a violation.
func Linearizable(h *History) (v Verdict) {
	seen := h.valuesSeen()
	byKey := map[string][]Access{}
	for _, a := range h.Accesses {
		// A write that may never have happened, and that no read saw, only widens the search.
		unseen := a.Outcome == Unknown && a.Verb == Put && a.Value != "" && !seen[a.Value]
		if a.Outcome != Refused && !unseen {
			byKey[a.Key] = append(byKey[a.Key], a)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		v.Judged += len(byKey[key])
		if result := search(h.Initial[key], byKey[key]); result != porcupine.Ok {
			var story strings.Builder
			for _, a := range byKey[key] {
				fmt.Fprintf(&story, "\n    %v", a)
			}
			v.Violations = append(v.Violations, fmt.Sprintf("the search for an order of the accesses to %s, from %q, ends %s:%s", key, h.Initial[key], result, &story))
		}
	}
	return v
}

func (h *History) valuesSeen() map[string]bool {
	seen := map[string]bool{}
	for _, a := range h.Accesses {
		if a.Verb == Get {
			seen[a.Value] = true
		}
	}
	return seen
}

// Unresolved lists the writes of unknown outcome that may yet take effect in a later round.
func (h *History) Unresolved() []Access {
	seen := h.valuesSeen()
	return slices.DeleteFunc(slices.Clone(h.Accesses), func(a Access) bool {
		return a.Verb != Put || a.Outcome != Unknown || a.Value != "" && seen[a.Value]
	})
}

func search(initial string, accesses []Access) porcupine.CheckResult {
	operations := make([]porcupine.Operation, len(accesses))
	for n, a := range accesses {
		if a.Outcome == Unknown {
			a.To = Forever
		}
		operations[n] = porcupine.Operation{Input: a, Call: int64(a.From), Return: int64(a.To)}
	}
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Init: func() any { return register{value: initial} },
		Step: func(state, input, _ any) (bool, any) { return state.(register).step(input.(Access)) },
	}, operations, searchLimit)
}

func (r register) step(a Access) (possible bool, next register) {
	switch a.Verb {
	case Put:
		r.value = a.Value
	case Save:
		r.saved = r.value
	case Restore:
		r.value = r.saved
	default:
		return r.value == a.Value, r
	}
	return true, r
}
