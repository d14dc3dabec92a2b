package kv

import (
	"fmt"
	"testing"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

func watching(prefixes int) (*Watches, *mailbox) {
	watches, box := &Watches{}, &mailbox{woken: wake.NewOne()}
	for i := range prefixes {
		watches.add(&watch{id: uint64(i), target: target{pb.Subject_SUBJECT_TREE, fmt.Sprintf("team-%d/", i)}, owner: box})
	}
	return watches, box
}

func TestChangeFiresOnlyItsOwnWatchesOnce(t *testing.T) {
	watches, box := watching(20)
	watches.Publish(catalog.Changes{Keys: []string{"team-1", "team-12/a", "team-12/b", "other"}, Sessions: []string{"s"}})
	if fired := watches.takeFired(box); len(fired) != 1 || fired[0].id != 12 {
		t.Errorf("fired %v", fired)
	}
	watches.FireAll()
	if fired := watches.takeFired(box); len(fired) != 19 || len(watches.waiting)+len(watches.lengths) != 0 {
		t.Errorf("fired %d, and left %v", len(fired), watches.waiting)
	}
}

func BenchmarkChangeBesideWatches(b *testing.B) {
	for _, count := range []int{10, 100_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			watches, _ := watching(count)
			changes := catalog.Changes{Keys: []string{"other/team/key"}}
			for b.Loop() {
				watches.Publish(changes)
			}
		})
	}
}
