package server

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/lease"
	"github.com/muster-registry/muster/server/rpc"
)

// Link takes an agent's leases, which it never refuses for load, and tells it the news.
func (s *service) Link(stream pb.Registry_LinkServer) error {
	hello, err := stream.Recv()
	if err != nil {
		return err
	}
	holder, err := s.holder(hello.Credential)
	if err != nil {
		return err
	}
	l := &link{Server: s.Server, stream: stream, holder: holder, node: catalog.Fold(hello.Credential.Node)}
	// No news may leave before the answer to the hello, nor be missed after it.
	l.mu.Lock()
	stop := s.bulletin.listen(holder, l)
	err = l.sendLocked(hello, false)
	if l.mu.Unlock(); err == nil {
		err = l.receive()
	}
	stop()
	return cmp.Or(err, l.telling.Wait())
}

type link struct {
	*Server
	stream       pb.Registry_LinkServer
	holder, node string

	telling errgroup.Group
	told    atomic.Bool // one of telling has yet to look at the news

	mu      sync.Mutex // held while sending
	sent    news
	drains  []*pb.Drain // those that were sent last
	crossed uint64      // the highest version that the agent has sent
}

// tell sends any news, and does not block. A server has a link for each agent, so none keeps a goroutine waiting for this.
func (l *link) tell() {
	if l.told.Swap(true) {
		return
	}
	l.telling.Go(func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.told.Store(false)
		return l.sendLocked(nil, false) // if it fails, so does the stream
	})
}

func (l *link) receive() error {
	var parts lease.Joiner
	askedForInventory := false
	for {
		up, err := l.stream.Recv()
		if err != nil {
			return err
		}
		if err := validLeases(up); err != nil {
			return err
		}
		whole, err := parts.Add(up)
		if err != nil {
			return err
		}
		wantsInventory := false
		if whole {
			l.leases.with(func(now time.Duration, table *lease.Table) { wantsInventory = table.Receive(now, l.holder, up) })
		}
		if up.Complete {
			rpc.Linked(l.stream.Context())
		}
		// The messages that were already on their way do not match either, and must not ask for it again.
		ask := wantsInventory && !askedForInventory
		askedForInventory = ask || askedForInventory && !up.Node.GetComplete()
		if err := l.acknowledge(up, ask); err != nil {
			return err
		}
	}
}

func validLeases(up *pb.LinkUp) error {
	for _, given := range up.Leases {
		if given.Status.Word() == "" || len(given.Output) > catalog.MaxOutputBytes || len(given.CheckId) > 2*catalog.MaxNameBytes {
			return catalog.Invalidf("the lease of check %.64q is malformed", given.CheckId)
		}
	}
	if node := up.Node; node != nil && !node.Partial && (node.Ttl < int64(lease.MinNodeTTL) || node.Ttl > int64(lease.MaxNodeTTL)) {
		return catalog.Invalidf("node_ttl is %v; it must be from %v to %v", time.Duration(node.Ttl), lease.MinNodeTTL, lease.MaxNodeTTL)
	}
	return nil
}

func (l *link) acknowledge(up *pb.LinkUp, wantsInventory bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sendLocked(up, wantsInventory)
}

// sendLocked acknowledges a message, with any news. With nil it sends only if there is news.
func (l *link) sendLocked(acknowledged *pb.LinkUp, wantsInventory bool) error {
	state := l.Catalog()
	session := state.Session(l.holder)
	next := news{edition: l.bulletin.current.Load(), highestVersion: l.sent.highestVersion}
	if next.edition.news.Ready && session != nil {
		next.registered, next.disturbed = true, session.Disturbed
	}
	if member := l.members.Load().byName[l.node]; member.Status == Alive {
		next.gossipedAt = member.Address
	}
	if acknowledged != nil {
		for _, given := range acknowledged.Leases {
			l.crossed = max(l.crossed, given.Version)
		}
		l.crossed = max(l.crossed, acknowledged.Node.GetVersion())
		// A version from an earlier run, which a peer may bring at any time, would hide every renewal below it.
		if highest := max(session.GetHighestVersion(), l.leases.highest(l.holder)); highest > l.crossed {
			next.highestVersion = highest
		}
	}

	var drains []*pb.Drain
	if next.registered {
		drains = slices.Collect(state.DrainsOn(l.node))
	}

	down := &pb.LinkDown{Slack: int64(l.slack()), WantsInventory: wantsInventory}
	if next != l.sent || !slices.Equal(drains, l.drains) {
		down.News = next.proto()
		down.News.AclChanges = aclChangesAfter(l.sent.edition, state)
		l.sent, l.drains = next, drains
		if next.registered {
			down.News.Drains, down.News.DrainsIndex = withoutReasons(drains), state.Index
		}
	} else if acknowledged == nil {
		return nil
	}
	down.Clock = int64(l.options.Clock.Now())
	return l.stream.Send(down)
}

// aclChangesAfter returns nil if it is not known what has changed since an edition.
func aclChangesAfter(sent *edition, state *catalog.State) *pb.ACLChanges {
	if sent == nil || sent.news.Epoch != state.Epoch {
		return nil
	}
	records, known := state.ACLChangesSince(sent.news.AclIndex)
	if !known {
		return nil
	}
	return &pb.ACLChanges{Records: records}
}

// withoutReasons keeps the news short, and free of what only some tokens may read.
func withoutReasons(drains []*pb.Drain) (short []*pb.Drain) {
	for _, drain := range drains {
		short = append(short, &pb.Drain{ServiceName: drain.ServiceName, ServiceId: drain.ServiceId})
	}
	return short
}
