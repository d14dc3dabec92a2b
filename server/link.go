package server

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/lease"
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
	told, stop := s.bulletin.listen(holder)
	defer stop()
	l := &link{Server: s.Server, stream: stream, holder: holder, node: catalog.Fold(hello.Credential.Node), told: told}
	l.personal.Store(&personalNews{})
	l.take(nil)

	// A server has a link for each agent, so it spends no more goroutines on one than it must. A failed send ends the stream.
	ctx, cancel := context.WithCancel(stream.Context())
	var sending errgroup.Group
	sending.Go(func() error { return l.sendNews(ctx) })
	err = l.receive()
	cancel()
	return cmp.Or(err, sending.Wait())
}

type link struct {
	*Server
	stream       pb.Registry_LinkServer
	holder, node string
	told         wake.One
	crossed      uint64 // the highest version that the agent has sent
	personal     atomic.Pointer[personalNews]

	sending sync.Mutex
}

// personalNews is looked at again with each of the agent's messages, since nothing signals a change of it.
type personalNews struct {
	highestVersion uint64
	gossipedAt     netip.AddrPort
}

func (l *link) send(news *pb.News) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	return l.stream.Send(&pb.LinkDown{Clock: int64(l.options.Clock.Now()), News: news})
}

func (l *link) sendNews(ctx context.Context) error {
	var sent *pb.News
	for {
		changed := l.bulletin.changed.Next()
		if news := l.newsFor(l.holder, *l.personal.Load()); !proto.Equal(news, sent) {
			if err := l.send(news); err != nil {
				return err
			}
			sent = news
		}
		select {
		case <-changed:
		case <-l.told:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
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
			l.crossed = max(l.crossed, given.Version)
		}
		l.take(up)
		if err := l.send(nil); err != nil {
			return err
		}
	}
}

// take gives the table a message, if there is one, and updates the personal news.
func (l *link) take(up *pb.LinkUp) {
	highest := l.Catalog().Session(l.holder).GetHighestVersion()
	l.leases.with(func(now time.Duration, table *lease.Table) {
		if up != nil {
			table.Receive(now, l.holder, up)
		}
		highest = max(highest, table.Highest(l.holder))
	})

	old := *l.personal.Load()
	next := personalNews{highestVersion: old.highestVersion}
	// A version from an earlier run, which a peer may bring at any time, would hide every renewal below it.
	if highest > l.crossed {
		next.highestVersion = highest
	}
	if member := l.members.Load().byName[l.node]; member.Status == Alive {
		next.gossipedAt = member.Address
	}
	if next != old {
		l.personal.Store(&next)
		l.told.Wake()
	}
}
