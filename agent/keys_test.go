package agent_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

func put(t *testing.T, node *agenttest.Node, key, value string) {
	t.Helper()
	must(t, node.Client.KV().Put(t.Context(), api.KVPair{Key: key, Value: []byte(value)}))
}

func TestKeyRoutesAnswerAsClientsExpect(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{Configure: func(c *config.Config) { c.Keys.Quota = 1 << 20 }}).Servers[0]
	large, step := strings.Repeat("x", 512<<10), `{"KV":{"Verb":"get","Key":"a"}}`
	for _, row := range []struct {
		request, body string
		status        int
		words         string
	}{
		{"GET kv/?keys", "", 200, "[]"},
		{"PUT kv/page", "<script>", 200, "true"},
		{"GET kv//page?raw", "", 200, "<script>"},
		{"PUT kv/page?cas=0", "", 200, "false"},
		{"PUT kv/page?cas=", "", 400, "whole number"},
		{"PUT kv/page?cas=1&acquire=a", "", 400, "Conflicting flags"},
		{"PUT kv/page?acquire=", "", 400, "missing session"},
		{"PUT kv/page?acquire=gone", "", 500, "invalid session"},
		{"PUT kv/a//b", "", 200, "true"},
		{"DELETE kv/a?recurse=false", "", 200, "true"},
		{"GET kv/a?recurse", "", 200, `"Key":"a//b","Flags":0,"Value":null`},
		{"PUT kv/large", large + "x", 413, "is too large"},
		{"PUT kv/large", large, 200, "true"},
		{"PUT kv/larger", large, 507, "limits.kv_quota"},
		{"DELETE kv/?recurse", "", 200, "true"},
		{"GET kv/page", "", 404, ""},
		{"PUT txn", "[" + strings.Repeat(step+",", 128) + step + "]", 413, "too many operations"},
		{"PUT txn", `[{"KV":{"Verb":"swap","Key":"a"}}]`, 400, `step 0: unknown verb "swap"`},
		{"PUT txn", `[{}]`, 400, "exactly one"},
		{"PUT txn", "[" + step + "]", 409, "doesn't exist"},
		{"PUT txn", `[{"Node":{"Verb":"set","Node":{"Node":"far","Address":"192.0.2.1"}}},
			{"Service":{"Verb":"set","Node":"far","Service":{"Service":"db"}}},
			{"Check":{"Verb":"cas","Check":{"Node":"far","Name":"up","ServiceID":"db"}}}]`, 200, `"ServiceName":"db"`},
		{"PUT txn", `[{"Check":{"Verb":"get","Check":{"Node":"server-1","CheckID":"serfHealth"}}}]`, 409, "belongs to an agent"},
		{"PUT session/create", `{"TTL":"1s"}`, 500, "Invalid Session TTL"},
		{"PUT session/create", `{"Node":"far","Checks":["up"],"NodeChecks":[]}`, 400, "critical"},
		{"PUT session/create", `{"lockdelay":2,"checks":[],"ttl":"15.0s"}`, 200, "ID"},
		{"GET session/list", "", 200, `"LockDelay":2000000000,"Behavior":"release","TTL":"15.0s","NodeChecks":[]`},
		{"GET session/info/gone", "", 200, "[]"},
		{"PUT session/renew/gone", "", 404, "not found"},
	} {
		method, path, _ := strings.Cut(row.request, " ")
		request, err := http.NewRequestWithContext(t.Context(), method, node.URL+"/v1/"+path, strings.NewReader(row.body))
		must(t, err)
		reply, err := http.DefaultClient.Do(request)
		must(t, err)
		body, err := io.ReadAll(reply.Body)
		must(t, errors.Join(err, reply.Body.Close()))
		if reply.StatusCode != row.status || !strings.Contains(string(body), row.words) {
			t.Errorf("%s: got %d %.200s", row.request, reply.StatusCode, body)
		}
		if strings.HasSuffix(path, "?raw") && reply.Header.Get("Content-Type")+" "+reply.Header.Get("Content-Security-Policy") != "text/plain sandbox" {
			t.Errorf("a raw value has the headers %v", reply.Header)
		}
	}
}

func TestLargestValuesTravelAndListInPieces(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{Clients: 1, Configure: func(c *config.Config) { c.Keys.MaxValueBytes = 4 << 20 }}).Clients[0]
	value := strings.Repeat("x", 4<<20)
	put(t, node, "a", value)
	put(t, node, "b", "small")
	pairs, _, err := node.Client.KV().List(t.Context(), "", api.Query{})
	if err != nil || len(pairs) != 2 || string(pairs[0].Value) != value || string(pairs[1].Value) != "small" {
		t.Errorf("got %d keys, and %v", len(pairs), err)
	}
}

func TestKeyWatchOutlastsItsLeaderAndHearsOfARestore(t *testing.T) {
	t.Parallel()
	cluster := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 1})
	node := cluster.Clients[0]
	put(t, node, "app/a", "old")
	backup, err := node.Client.Operator().SaveSnapshot(t.Context(), api.Query{})
	must(t, err)
	var seen atomic.Value
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	watching.Go(func() {
		for q := (api.Query{}); ctx.Err() == nil; {
			pairs, meta, err := node.Client.KV().List(ctx, "app/", q)
			if q.Index = meta.Index; err == nil {
				seen.Store(string(pairs[0].Value))
			}
		}
	})
	agenttest.Eventually(t, "the watch has begun", func() bool { return seen.Load() == "old" })
	leader := cluster.Leader()
	cluster.Isolate(leader)
	leader.Stop()
	agenttest.Eventually(t, "a write succeeds", func() bool { return node.Client.KV().Put(ctx, api.KVPair{Key: "app/a", Value: []byte("new")}) == nil })
	agenttest.Eventually(t, "the watch has the change", func() bool { return seen.Load() == "new" })
	must(t, node.Client.Operator().RestoreSnapshot(ctx, bytes.NewReader(backup)))
	agenttest.Eventually(t, "the watch has the restored value", func() bool { return seen.Load() == "old" })
}

func TestKeyRulesFilterListingsAndGuardTrees(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{ACL: true, Configure: func(c *config.Config) { c.ACL.KeyListPolicy = true }}).Servers[0]
	for _, key := range []string{"app/a", "app/secret", "docs/a"} {
		put(t, node, key, "1")
	}
	token := newToken(t, node, "app", `key_prefix "app/" { policy = "write" } key "app/secret" { policy = "deny" } key_prefix "docs/" { policy = "read" }`)
	keys := clientWith(t, node, token.SecretID).KV()
	names, meta, err := keys.Keys(t.Context(), "app/", "", api.Query{})
	if err != nil || !slices.Equal(names, []string{"app/a"}) || !meta.FilteredByACLs {
		t.Errorf("listed %v, %+v, %v", names, meta, err)
	}
	if _, _, err := keys.List(t.Context(), "docs/", api.Query{}); api.StatusCode(err) != http.StatusForbidden {
		t.Errorf("a listing without the right to list gave %v", err)
	}
	if err := keys.DeleteTree(t.Context(), "app/"); api.StatusCode(err) != http.StatusForbidden {
		t.Errorf("deleting a tree with a denied key gave %v", err)
	}
	refused := make(chan error, 1)
	go func() {
		_, _, err := keys.Get(t.Context(), "app/a", api.Query{Index: meta.Index, Wait: time.Hour})
		refused <- err
	}()
	must(t, node.Client.ACL().DeleteToken(t.Context(), token.AccessorID))
	if err := <-refused; api.StatusCode(err) != http.StatusForbidden {
		t.Errorf("a watch whose token was deleted gave %v", err)
	}
}

func TestLockAdmitsNoMoreThanItsHolders(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	for key, limit := range map[string]int{"one": 1, "two": 2} {
		var holders atomic.Int64
		var fence atomic.Uint64
		var contenders sync.WaitGroup
		for range 6 {
			contenders.Go(func() {
				lock, err := node.Client.Lock(t.Context(), api.LockOptions{Key: key, Holders: limit})
				if err != nil {
					t.Error(err)
					return
				}
				if count, earlier := holders.Add(1), fence.Swap(lock.Fence); count > int64(limit) || limit == 1 && earlier >= lock.Fence {
					t.Errorf("%s has %d holders, and the fence went from %d to %d", key, count, earlier, lock.Fence)
				}
				time.Sleep(20 * time.Millisecond)
				holders.Add(-1)
				if err := lock.Unlock(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		contenders.Wait()
	}
	if _, err := node.Client.Lock(t.Context(), api.LockOptions{Key: "two", Holders: 3}); err == nil || !strings.Contains(err.Error(), "limit of 2") {
		t.Errorf("another limit gave %v", err)
	}
}

// The holder hears nothing from the servers, so only its own clock can stop it in time.
func TestCutOffHolderStopsBeforeTheNextBegins(t *testing.T) {
	t.Parallel()
	cluster := agenttest.Start(t, agenttest.Options{Clients: 1, Configure: func(c *config.Config) { c.NodeTTL = 2 * time.Second }})
	holder, waiter := cluster.Clients[0].Client, cluster.Servers[0].Client
	single, shared := api.LockOptions{Key: "single", LockDelay: 5 * time.Second}, api.LockOptions{Key: "shared", Holders: 2, LockDelay: 5 * time.Second}
	take := func(client *api.Client, options api.LockOptions) *api.Lock {
		lock, err := client.Lock(t.Context(), options)
		must(t, err)
		t.Cleanup(func() { _ = lock.Unlock(t.Context()) }) // it only stops the goroutines
		return lock
	}
	take(waiter, shared)
	old := []*api.Lock{take(holder, shared), take(holder, single)}
	cluster.Isolate(cluster.Clients[0])
	for i, options := range []api.LockOptions{shared, single} {
		next := take(waiter, options)
		if cause := context.Cause(old[i].Context()); !errors.Is(cause, api.ErrLockLost) || next.Fence <= old[i].Fence {
			t.Errorf("%s has a new holder at %d, and the old one at %d has %v", options.Key, next.Fence, old[i].Fence, cause)
		}
	}
}
