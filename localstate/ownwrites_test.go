package localstate

import (
	"testing"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

func (r *rig) waitFor(kind pb.TopicKind, name string, health bool) time.Duration {
	started := time.Now()
	r.AwaitOwnWrites(r.t.Context(), catalog.NewTopic(kind, name, health))
	return time.Since(started)
}

func TestAReadWaitsOnlyForChangesToItsOwnTopic(t *testing.T) {
	renamed := service("web", time.Hour)
	renamed.Definition.Service.Name = "site"
	for name, test := range map[string]struct {
		change func(*rig) error
		// Each is w for a read that waits: web's health and catalog, db's health, site's catalog, the names, the nodes, and another node.
		want string
	}{
		"nothing":         {func(*rig) error { return nil }, "-------"},
		"a plain beat":    {func(r *rig) error { return r.report("web", passing, "") }, "-------"},
		"a new output":    {func(r *rig) error { return r.report("web", passing, "news") }, "-------"},
		"a new status":    {func(r *rig) error { return r.report("web", warning, "") }, "w------"},
		"a new service":   {func(r *rig) error { return r.add(service("site", time.Hour)) }, "---ww--"},
		"a removal":       {func(r *rig) error { return r.RemoveService(r.t.Context(), anyone, "web") }, "ww--w--"},
		"node's downtime": {func(r *rig) error { return r.SetMaintenance(r.t.Context(), anyone, "", true, "") }, "w-w----"},
		"a new name":      {func(r *rig) error { return r.add(renamed) }, "wwwww--"},
	} {
		withCluster(t, func(t *testing.T, r *rig, c *fakeCluster) {
			r.must(r.add(service("web", time.Hour)))
			r.must(r.add(service("db", time.Hour)))
			r.must(r.report("web", passing, ""))
			c.take(time.Second)
			c.set(func() { c.down = true })
			r.must(test.change(r))
			got := ""
			for _, waited := range []time.Duration{
				r.waitFor(pb.TopicKind_TOPIC_SERVICE, "WEB", true), r.waitFor(pb.TopicKind_TOPIC_SERVICE, "web", false),
				r.waitFor(pb.TopicKind_TOPIC_SERVICE, "db", true), r.waitFor(pb.TopicKind_TOPIC_SERVICE, "site", false),
				r.waitFor(pb.TopicKind_TOPIC_NAMES, "", false), r.waitFor(pb.TopicKind_TOPIC_NODES, "", false), r.waitFor(pb.TopicKind_TOPIC_NODE, "other", true),
			} {
				got += map[time.Duration]string{0: "-", ownWritesPatience: "w"}[waited]
			}
			if got != test.want {
				t.Errorf("after %s: got %s, want %s", name, got, test.want)
			}

			c.set(func() { c.down = false })
			c.take(time.Minute)
			if left := r.tracker.unsynced.count.Load(); left != 0 {
				t.Errorf("after %s and a sync, reads would still wait for %d changes", name, left)
			}
		})
	}
}

func TestAReadGoesOnOnceItsWriteIsTakenOrRefused(t *testing.T) {
	withCluster(t, func(t *testing.T, r *rig, c *fakeCluster) {
		c.set(func() { c.refuse = "refused" })
		for _, name := range []string{"taken", "refused"} {
			r.must(r.add(service(name, time.Hour)))
			waited := r.waitFor(pb.TopicKind_TOPIC_SERVICE, name, true)
			c.set(func() {
				if waited >= ownWritesPatience || len(c.batches) == 0 {
					t.Errorf("%s: the read went on after %v and %d batches", name, waited, len(c.batches))
				}
				c.batches = nil
			})
		}
	})
}
