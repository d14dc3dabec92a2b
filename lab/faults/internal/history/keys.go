package history

import (
	"fmt"
	"slices"
	"strings"

	"github.com/anishathalye/porcupine"
)

// What is done to the stored keys, beside Get, Save and Restore.
const (
	Swap    Verb = "swap" // by compare-and-set, or a transaction
	Acquire Verb = "acquire"
	Release Verb = "release"
)

// Keys are the values of two keys, and the holder of a third's lock. No value other than "" is written twice.
type Keys struct {
	Values [2]string
	Holder string
}

// KeyAccess is one request for keys.
type KeyAccess struct {
	Op
	Node string
	// Of says which values a Get read, or a Swap compared and wrote. A Get of neither read the holder.
	Of [2]bool
	// Old is what a Get read, or a Swap required. New is what a Swap writes, and has the session of an Acquire or Release.
	Old, New Keys
	// Unmet says that the answer was false.
	Unmet bool
}

func (a KeyAccess) String() string {
	return fmt.Sprintf("%v on %s, of %v: %q to %q, unmet %v", a.Op, a.Node, a.Of, a.Old, a.New, a.Unmet)
}

// apply reports whether an access's condition holds, and gives the keys after it if so.
func (a KeyAccess) apply(k Keys) (holds bool, next Keys) {
	switch {
	case a.Verb == Acquire:
		return k.Holder == "" || k.Holder == a.New.Holder, Keys{k.Values, a.New.Holder}
	case a.Verb == Release:
		return k.Holder == a.New.Holder, Keys{k.Values, ""}
	case a.Of == [2]bool{}:
		return k.Holder == a.Old.Holder, k
	}
	for i, concerned := range a.Of {
		if concerned && k.Values[i] != a.Old.Values[i] {
			return false, k
		}
		if concerned && a.Verb == Swap {
			k.Values[i] = a.New.Values[i]
		}
	}
	return true, k
}

type store struct{ now, saved Keys }

func (s store) step(a KeyAccess) (possible bool, _ store) {
	switch a.Verb {
	case Save:
		return true, store{s.now, s.now}
	case Restore:
		return true, store{s.saved, s.saved}
	}
	holds, next := a.apply(s.now)
	if holds {
		s.now = next
	}
	return a.Outcome == Unknown || holds != a.Unmet, s
}

// KeysLinearizable demands one order of all reads, compare-and-sets, transactions and locks that explains every answer.
func KeysLinearizable(h *History) (v Verdict) {
	var operations []porcupine.Operation
	var story strings.Builder
	for _, a := range h.KeyAccesses {
		if a.Outcome == Refused || h.leftNoTrace(a) {
			continue
		}
		if a.Outcome == Unknown {
			a.To = Forever
		}
		operations = append(operations, porcupine.Operation{Input: a, Call: int64(a.From), Return: int64(a.To)})
		fmt.Fprintf(&story, "\n    %v", a)
	}
	v.Judged = len(operations)
	result := porcupine.CheckOperationsTimeout(porcupine.Model{
		Init: func() any { return store{now: h.InitialKeys} },
		Step: func(state, input, _ any) (bool, any) { return state.(store).step(input.(KeyAccess)) },
	}, operations, searchLimit)
	if result != porcupine.Ok {
		v.Violations = []string{fmt.Sprintf("the search for an order of the accesses to keys, from %q, ends %s:%s", h.InitialKeys, result, &story)}
	}
	return v
}

// leftNoTrace reports whether a swap of unknown outcome has surely not happened, and would only widen the search.
// Short of a restore, its values would have stayed until a read saw them, and each round ends with one.
func (h *History) leftNoTrace(swap KeyAccess) bool {
	return swap.Verb == Swap && swap.Outcome == Unknown && !slices.ContainsFunc(h.KeyAccesses, func(other KeyAccess) bool {
		saw := func(i int) bool { return swap.Of[i] && other.Old.Values[i] == swap.New.Values[i] }
		return other.Verb == Restore || saw(0) || saw(1)
	})
}

// UnresolvedKeys lists this round's writes of unknown outcome that could still take effect, given the keys at its end.
func (h *History) UnresolvedKeys(final Keys) []KeyAccess {
	return slices.DeleteFunc(slices.Clone(h.KeyAccesses), func(a KeyAccess) bool {
		holds, _ := a.apply(final)
		earlier := len(h.Rests) > 1 && a.To < h.Rests[len(h.Rests)-2].At
		return a.Outcome != Unknown || earlier || a.Verb == Restore || a.Verb == Swap && !holds
	})
}
