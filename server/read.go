package server

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/internal/feed"
	"github.com/muster-registry/muster/server/rpc"
)

var errNotCaughtUp = errors.New("this server has not caught up since it started")

// Fetch answers one query.
func (s *service) Fetch(ctx context.Context, query *pb.Query) (*pb.Answer, error) {
	// The asker's clock has run at least as long as ours since the query left.
	offset := time.Duration(query.Clock) - s.options.Clock.Now()
	if query.Consistency == pb.Consistency_STALE && !query.Relayed {
		answer, err := s.fetch(ctx, query, offset)
		if !errors.Is(err, acl.ErrNotFound) {
			return answer, err
		}
		// Only the leader may say that a token does not exist.
	}
	return onLeader(ctx, s.Server, query.Relayed, func(o *office) (*pb.Answer, error) {
		if query.Consistency == pb.Consistency_CONSISTENT {
			if err := s.confirm(ctx, o); err != nil {
				return nil, err
			}
		}
		return s.fetch(ctx, query, offset)
	}, func(ctx context.Context, leader *rpc.Link) (*pb.Answer, error) {
		relayed := rpc.Restamp(query, s.options.Clock.Now()+offset)
		relayed.Relayed = true
		return leader.Fetch(ctx, relayed)
	})
}

// fetch answers from this server's catalog, once that is new enough and the leases are known.
func (s *Server) fetch(ctx context.Context, query *pb.Query, offset time.Duration) (*pb.Answer, error) {
	if !s.ready.Load() {
		return nil, errNotCaughtUp
	}
	watcher := s.hub.NewWatcher()
	topic, err := openTopic(watcher, query.Topic)
	if err != nil {
		return nil, err
	}
	defer watcher.Close(topic)
	rewound := s.rewound(ctx, query)
	for {
		var applied <-chan struct{}
		if !rewound && s.behind(query) {
			if applied = s.fsm.applied.Next(); !s.behind(query) {
				continue
			}
		} else if answer, err := s.answer(topic, query, offset); err != nil {
			return nil, err
		} else if answer != nil {
			answer.Rewound = rewound
			return answer, nil
		}
		select {
		case <-applied:
		case <-watcher.Woken:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func openTopic(watcher *feed.Watcher, topic *pb.Topic) (*feed.Feed, error) {
	if _, known := pb.TopicKind_name[int32(topic.GetKind())]; !known || topic.GetKind() == pb.TopicKind_TOPIC_KIND_UNSET {
		return nil, catalog.Invalidf("this server knows no topic of kind %d", topic.GetKind())
	}
	if len(topic.Name) > 2*catalog.MaxNameBytes {
		return nil, catalog.Invalidf("the name is %d bytes long; the limit is %d", len(topic.Name), catalog.MaxNameBytes)
	}
	return watcher.Open(catalog.NewTopic(topic.Kind, topic.Name, topic.Health))
}

// behind reports whether an answer would take the asker back in time.
func (s *Server) behind(query *pb.Query) bool {
	state := s.Catalog()
	return !s.ready.Load() || state.Epoch == query.Epoch && state.Index < query.Since
}

// rewound reports whether the asker has seen entries that the cluster no longer has. A confirmed leader holds all that were ever committed.
func (s *Server) rewound(ctx context.Context, query *pb.Query) bool {
	o := s.inOffice()
	return o != nil && s.behind(query) && query.Since > s.raft.LastIndex() && s.confirm(ctx, o) == nil
}

// answer returns nil and no error while a lease is unknown.
func (s *Server) answer(topic *feed.Feed, query *pb.Query, offset time.Duration) (*pb.Answer, error) {
	who, err := s.authenticate(s.Catalog(), query.Token)
	if err != nil {
		return nil, err
	}
	answer := topic.Answer(feed.Reader{Rights: who.Authorizer, RightsHash: who.hash, Cursor: query.Cursor, Offset: offset})
	if answer != nil {
		if left := who.expiresIn(); left != 0 {
			answer.TokenExpires = answer.AsOf + int64(left)
			answer.GoodUntil = min(answer.GoodUntil, answer.TokenExpires)
		}
		news := s.bulletin.current.Load().news
		answer.KnownLeader, answer.LastContact = news.Leader != "", int64(max(s.lastContact(), 0))
		answer.Isolated = !answer.KnownLeader && len(news.Servers) > 1 && !slices.ContainsFunc(s.peerLinks(), func(l *rpc.Link) bool { return !l.Suspect() })
	}
	return answer, nil
}
