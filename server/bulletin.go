package server

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/lease"
)

const (
	// announceEvery catches the changes that nothing signals, such as a new term or configuration on a follower.
	announceEvery = 250 * time.Millisecond
	// News goes to so many links at a time. Thousands at once would hold up Raft's heartbeats, and so
	// bring on another election, and more news. A link that speaks meanwhile gets it with its acknowledgement.
	spreadTo, spreadEvery = 50, 50 * time.Millisecond
)

// bulletin is the news of the cluster, and the way to wake the links that must pass it on.
type bulletin struct {
	current           atomic.Pointer[edition]
	changed, outdated wake.One

	mu    sync.Mutex
	links map[string]map[listener]struct{} // by holder
}

// listener is a link. Its tell does not block.
type listener interface{ tell() }

type edition struct {
	news *pb.News
	// sameLeader ends when this server learns of another leader, or of none.
	sameLeader context.Context
	endLeader  context.CancelFunc
}

func newBulletin() bulletin {
	return bulletin{changed: wake.NewOne(), outdated: wake.NewOne(), links: map[string]map[listener]struct{}{}}
}

// listen has a link told when there is news of its node, until stop returns.
func (b *bulletin) listen(holder string, l listener) (stop func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.links[holder] == nil {
		b.links[holder] = map[listener]struct{}{}
	}
	b.links[holder][l] = struct{}{}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if delete(b.links[holder], l); len(b.links[holder]) == 0 {
			delete(b.links, holder)
		}
	}
}

// slack goes by the agents that are linked or at the door. The catalog can be empty just when a server is busiest: after its start.
func (s *Server) slack() time.Duration { return lease.Slack(s.bulletin.agents() + s.port.Waiting()) }

func (b *bulletin) agents() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.links)
}

func (b *bulletin) tell(holder string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for l := range b.links[holder] {
		l.tell()
	}
}

// spread tells every link of each change, until ctx ends.
func (b *bulletin) spread(ctx context.Context) {
	for wake.Wait(ctx, b.changed, time.Hour) {
		b.mu.Lock()
		holders := slices.Collect(maps.Keys(b.links))
		b.mu.Unlock()
		for i, holder := range holders {
			if i > 0 && i%spreadTo == 0 && !wake.Wait(ctx, nil, spreadEvery) {
				return
			}
			b.tell(holder)
		}
	}
}

func (s *Server) keepAnnouncing(ctx context.Context) {
	observer := raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		switch o.Data.(type) {
		case raft.LeaderObservation, raft.PeerObservation:
			s.bulletin.outdated.Wake()
		}
		return false // the filter has done all that is needed
	})
	s.raft.RegisterObserver(observer)
	defer s.raft.DeregisterObserver(observer)
	for wake.Wait(ctx, s.bulletin.outdated, announceEvery) {
		s.announce()
	}
}

// announce publishes the news if it has changed. Only one goroutine calls it at a time.
func (s *Server) announce() {
	_, leader := s.raft.LeaderWithID()
	news := &pb.News{
		Server: &pb.Peer{Id: s.options.ID, Name: s.options.Name, Address: s.options.Address.String()},
		Term:   s.raft.CurrentTerm(), Leader: string(leader), Ready: s.ready.Load(),
	}
	if state := s.Catalog(); news.Ready {
		news.Epoch, news.AclIndex = state.Epoch, state.ACLIndex
	}
	news.AclsEnabled, news.AclsDenyByDefault = s.acl.Load().Enabled, !s.acl.Load().DefaultAllow
	if self := s.members.Load().server(s.options.ID, news.Server.Address); self.ID != "" {
		news.Server.GossipAddress = self.Address.String()
	}
	for _, server := range s.raftServers() {
		peer, _ := s.describe(server)
		news.Servers = append(news.Servers, peer)
	}

	old, next := s.bulletin.current.Load(), &edition{news: news}
	switch {
	case old != nil && proto.Equal(old.news, news):
		return
	case old != nil && old.news.Leader == news.Leader:
		next.sameLeader, next.endLeader = old.sameLeader, old.endLeader
	default:
		next.sameLeader, next.endLeader = context.WithCancel(s.ctx)
		if old != nil {
			defer old.endLeader()
		}
	}
	s.bulletin.current.Store(next)
	// In a large cluster the winner of an election is enough to tell of it. The others do with their next acknowledgements.
	if old == nil || s.slack() == 0 || !onlyAnothersElection(old.news, news) {
		s.bulletin.changed.Wake()
	}
}

// onlyAnothersElection reports whether all that is new is an election which the teller has not won.
func onlyAnothersElection(old, news *pb.News) bool {
	elected := proto.CloneOf(old)
	elected.Term, elected.Leader = news.Term, news.Leader
	return news.Leader != news.Server.Id && proto.Equal(elected, news)
}

// news is all that one agent is told. It is comparable, so a link sees at a glance whether it has changed.
type news struct {
	edition        *edition
	registered     bool
	disturbed      uint64
	highestVersion uint64
	gossipedAt     netip.AddrPort
}

func (n news) proto() *pb.News {
	all := n.edition.news
	message := &pb.News{
		Server: all.Server, Term: all.Term, Leader: all.Leader, Servers: all.Servers, Ready: all.Ready, Epoch: all.Epoch, AclIndex: all.AclIndex,
		AclsEnabled: all.AclsEnabled, AclsDenyByDefault: all.AclsDenyByDefault,
		Registered: n.registered, Disturbed: n.disturbed, HighestVersion: n.highestVersion,
	}
	if n.gossipedAt.IsValid() {
		message.GossipedAt = n.gossipedAt.String()
	}
	return message
}
