package catalog

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
)

func TestForksOfGroupsLeaveEarlierOnesAsTheyWere(t *testing.T) {
	type version struct {
		groups[int]
		want map[string]int
	}
	r, versions := rand.New(rand.NewPCG(1, 2)), []version{{newGroups[int](), map[string]int{}}}
	for range 200 {
		last := &versions[len(versions)-1]
		next := version{last.fork(), maps.Clone(last.want)}
		for range r.IntN(20) {
			name, key := fmt.Sprint(r.IntN(4)), ""
			if key = fmt.Sprint(r.IntN(1 + 20*int(name[0]-'0'))); r.IntN(3) == 0 {
				next.remove(name, key)
				delete(next.want, pair(name, key))
			} else {
				next.want[pair(name, key)] = r.Int()
				next.set(name, key, next.want[pair(name, key)])
			}
		}
		versions = append(versions, next)
	}
	for i, v := range versions {
		got := map[string]int{}
		for name := range v.byName.rows() {
			if v.count(name) == 0 {
				t.Errorf("version %d keeps the empty group %q", i, name)
			}
			for key, value := range v.rows(name, "") {
				got[pair(name, key)] = value
			}
		}
		if !maps.Equal(got, v.want) || v.size != len(v.want) {
			t.Fatalf("version %d has %d rows %v, want %v", i, v.size, got, v.want)
		}
	}
}
