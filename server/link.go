package server

import (
	"cmp"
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
	err = l.sendLocked(hello)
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
	crossed uint64 // the highest version that the agent has sent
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
		return l.sendLocked(nil) // if it fails, so does the stream
	})
}

func (l *link) receive() error {
	for {
		up, err := l.stream.Recv()
		if err != nil {
			return err
		}
		for _, given := range up.Leases {
			if given.Status.Word() == "" || len(given.Output) > catalog.MaxOutputBytes || len(given.CheckId) > 2*catalog.MaxNameBytes {
				return catalog.Invalidf("the lease of check %.64q is malformed", given.CheckId)
			}
		}
		l.leases.with(func(now time.Duration, table *lease.Table) { table.Receive(now, l.holder, up) })
		if up.Complete {
			rpc.Linked(l.stream.Context())
		}
		if err := l.acknowledge(up); err != nil {
			return err
		}
	}
}

func (l *link) acknowledge(up *pb.LinkUp) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sendLocked(up)
}

// sendLocked acknowledges a message, with any news. With nil it sends only if there is news.
func (l *link) sendLocked(acknowledged *pb.LinkUp) error {
	session := l.Catalog().Session(l.holder)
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
		// A version from an earlier run, which a peer may bring at any time, would hide every renewal below it.
		if highest := max(session.GetHighestVersion(), l.leases.highest(l.holder)); highest > l.crossed {
			next.highestVersion = highest
		}
	}

	down := &pb.LinkDown{Slack: int64(l.slack())}
	if next != l.sent {
		down.News, l.sent = next.proto(), next
	} else if acknowledged == nil {
		return nil
	}
	down.Clock = int64(l.options.Clock.Now())
	return l.stream.Send(down)
}
