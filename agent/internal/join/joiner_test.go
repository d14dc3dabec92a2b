package join

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/pb"
)

// No test dials these: the pool is a fake.
const self, first, second = "192.0.2.7:8301", "192.0.2.1:8301", "192.0.2.2:8301"

// node is a Joiner's Pool, Servers and Settings.
type node struct {
	*Joiner
	status atomic.Pointer[pb.ClusterStatus]
	saved  atomic.Pointer[pb.LocalSettings]
	// answer is the outcome of each join.
	answer func(address string) error

	mu    sync.Mutex
	tried map[string]int
}

func newNode(options Options, remembered ...string) *node {
	n := &node{answer: func(string) error { return nil }, tried: map[string]int{}}
	n.saved.Store(&pb.LocalSettings{Servers: remembered})
	options.Changed, options.Logger = func() {}, slog.New(slog.DiscardHandler)
	n.Joiner = New(options, pool{n}, n, n)
	return n
}

type pool struct{ *node }

func (pool) Address() netip.AddrPort { return netip.MustParseAddrPort(self) }

func (p pool) Join(address netip.AddrPort) error {
	p.mu.Lock()
	p.tried[address.String()]++
	p.mu.Unlock()
	return p.answer(address.String())
}

func (n *node) Status() *pb.ClusterStatus   { return n.status.Load() }
func (n *node) Settings() *pb.LocalSettings { return n.saved.Load() }

func (n *node) SaveSettings(_ context.Context, edit func(*pb.LocalSettings)) error {
	settings := proto.CloneOf(n.saved.Load())
	edit(settings)
	n.saved.Store(settings)
	return nil
}

func (n *node) start(t *testing.T) {
	go func() {
		if err := n.Run(t.Context()); err != nil {
			t.Error(err)
		}
	}()
}

// triedWithin counts the joins of each address since the last call, once some time has passed.
func (n *node) triedWithin(wait time.Duration) map[string]int {
	time.Sleep(wait)
	synctest.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	tried := n.tried
	n.tried = map[string]int{}
	return tried
}

// link gives the node a link to the first server, which names the servers at some gossip addresses.
func (n *node) link(gossipedAt string, servers ...string) {
	status := &pb.ClusterStatus{Server: &pb.Peer{GossipAddress: first}, Leader: "leader", GossipedAt: gossipedAt}
	for _, address := range servers {
		status.Servers = append(status.Servers, &pb.Peer{GossipAddress: address})
	}
	n.OnStatus(n.status.Swap(status), status)
}

var errRefused = errors.New("connection refused")

func TestSilentAddressHoldsUpNoOtherAndIsTriedOnceAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(Options{RetryJoin: []string{first, self}}, second)
		n.answer = func(address string) error {
			if address == first {
				<-t.Context().Done()
			}
			return errRefused
		}
		n.start(t)
		if tried := n.triedWithin(10 * joinEvery); tried[first] != 1 || tried[second] < 10 || tried[self] != 0 {
			t.Errorf("it tried %v", tried)
		}
	})
}

func TestLinkedNodeJoinsOnlyWhileItsServerLacksItInGossip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(Options{RetryJoin: []string{second}})
		n.link(self)
		n.start(t)
		if tried := n.triedWithin(time.Minute); len(tried) != 1 || tried[first] != 1 {
			t.Errorf("on a new link it tried %v, want that server once", tried)
		}
		n.link("192.0.2.8:8301")
		if tried := n.triedWithin(2 * joinEvery); len(tried) != 1 || tried[first] < 2 {
			t.Errorf("while known at an old address it tried %v", tried)
		}
		n.Leave()
		if tried := n.triedWithin(time.Minute); len(tried) != 0 {
			t.Errorf("after leaving it tried %v", tried)
		}
	})
}

func TestPatienceRunsOutOnlyIfNobodyEverAnswered(t *testing.T) {
	for name, c := range map[string]struct {
		target string
		answer error
		fails  bool
	}{
		"it is refused":           {first, errRefused, true},
		"it is answered":          {first, nil, false},
		"it is alone in its list": {self, errRefused, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			n, start := newNode(Options{RetryJoin: []string{c.target}, Patience: 10 * time.Second}), time.Now()
			n.answer = func(string) error { return c.answer }
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			if err := n.Run(ctx); (err != nil) != c.fails || time.Since(start) < 10*time.Second {
				t.Errorf("%s: got %v after %v", name, err, time.Since(start))
			}
			n.Wait()
		})
	}
}

func TestOnlyAWholeListOfServersIsRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(Options{}, second)
		n.start(t)
		for _, step := range []struct{ told, want []string }{
			{[]string{first, ""}, []string{second}},
			{[]string{second, first}, []string{first, second}},
		} {
			n.link(self, step.told...)
			synctest.Wait()
			if got := n.Settings().Servers; !slices.Equal(got, step.want) {
				t.Errorf("told of %q, it remembers %q, want %q", step.told, got, step.want)
			}
		}
	})
}

func TestOperatorLearnsWhyAJoinFailed(t *testing.T) {
	n := newNode(Options{})
	n.answer = func(string) error { return errRefused }
	if err := n.Join(t.Context(), first); !errors.Is(err, errRefused) {
		t.Errorf("got %v", err)
	}
}

func TestWhichGossipedServersAreTrusted(t *testing.T) {
	var servers []member.Member
	for _, address := range []string{self, first, second} {
		servers = append(servers, member.Member{Status: member.Alive, Address: netip.MustParseAddrPort(address)})
	}
	for name, c := range map[string]struct {
		joined                 string
		remembered             []string
		founding, listedMidway bool
		trusted                int // how many of servers, from the start
	}{
		"it joined through a client":            {joined: "192.0.2.9", trusted: 3},
		"it was listed in the middle of a join": {joined: "192.0.2.9", listedMidway: true, trusted: 1},
		"it joined through a server":            {joined: first, trusted: 2},
		"it founds a cluster":                   {joined: first, founding: true, trusted: 3},
		"it remembers a server":                 {joined: "192.0.2.9", remembered: []string{first}, trusted: 2},
		"it remembers only one that is gone":    {joined: "192.0.2.9", remembered: []string{"192.0.2.3:8301"}, founding: true, trusted: 1},
	} {
		n := newNode(Options{}, c.remembered...)
		if err := n.Join(t.Context(), c.joined); err != nil {
			t.Fatal(err)
		}
		trusted, doubted := n.Trust(servers, !c.listedMidway, c.founding)
		if !slices.Equal(trusted, servers[:c.trusted]) || !slices.Equal(doubted, servers[c.trusted:]) {
			t.Errorf("%s: it trusts %v and doubts %v", name, trusted, doubted)
		}
	}
}
