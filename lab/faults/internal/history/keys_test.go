package history

import (
	"testing"
	"time"
)

func TestKeysLinearizableFindsEachKindOfFault(t *testing.T) {
	first, both := [2]bool{true}, [2]bool{true, true}
	values := func(a, b string) Keys { return Keys{Values: [2]string{a, b}} }
	swap := KeyAccess{Op: Op{Verb: Swap, Outcome: Done}, Of: both, New: values("1", "2")}
	unsure := swap
	unsure.Outcome = Unknown
	get := func(of [2]bool, saw Keys) KeyAccess {
		return KeyAccess{Op: Op{Verb: Get, Outcome: Done}, Of: of, Old: saw}
	}
	acquire := func(session string, unmet bool) KeyAccess {
		return KeyAccess{Op: Op{Verb: Acquire, Outcome: Done}, New: Keys{Holder: session}, Unmet: unmet}
	}
	for name, test := range map[string]struct {
		inTurn []KeyAccess
		good   bool
	}{
		"a read of a write":         {[]KeyAccess{swap, get(both, values("1", "2"))}, true},
		"a stale read":              {[]KeyAccess{swap, get(first, Keys{})}, false},
		"half a transaction":        {[]KeyAccess{unsure, get(both, values("1", ""))}, false},
		"an unsure write, late":     {[]KeyAccess{unsure, get(first, Keys{}), get(first, values("1", ""))}, true},
		"two swaps from one value":  {[]KeyAccess{swap, swap}, false},
		"one holder":                {[]KeyAccess{acquire("a", false), acquire("b", true)}, true},
		"two holders":               {[]KeyAccess{acquire("a", false), acquire("b", false)}, false},
		"a free lock that is taken": {[]KeyAccess{acquire("a", true)}, false},
	} {
		for i := range test.inTurn {
			test.inTurn[i].Span = Span{From: time.Duration(2 * i), To: time.Duration(2*i + 1)}
		}
		if verdict := KeysLinearizable(&History{KeyAccesses: test.inTurn}); (len(verdict.Violations) == 0) != test.good {
			t.Errorf("%s: %+v", name, verdict)
		}
	}
}
