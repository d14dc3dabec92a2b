package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/internal/serverauth"
	"github.com/muster-registry/muster/server/rpc"
)

// levelPatience is how long a request waits for a leader that may be about to raise the feature level.
const levelPatience = 2 * time.Second

// makeSecret gives a cluster that requires no secret yet a new one for this term.
func (s *Server) makeSecret(term uint64) error {
	_, held := s.secret.Key()
	if s.secret.Required() || held && s.Catalog().Level >= catalog.LevelAdmission {
		return nil
	}
	return s.secret.Offer(serverauth.NewKey(), term)
}

// raiseLevel takes the cluster to this release's feature level, once every server in Raft, living or not, has reported it.
// No server may be added meanwhile. If one holds the level back, the error wraps rpc.ErrLevel.
func (s *Server) raiseLevel(ctx context.Context) error {
	if s.Catalog().Level >= catalog.MaxLevel {
		return nil
	}
	peers := s.peerStates()
	obstacles := make([]error, len(peers))
	var asking sync.WaitGroup
	for i, peer := range peers {
		if peer.Id != s.options.ID {
			asking.Go(func() { obstacles[i] = s.prepareForLevel(ctx, peer) })
		}
	}
	asking.Wait()
	for i, obstacle := range obstacles {
		if obstacle != nil {
			return fmt.Errorf("%w: server %s at %s %w", rpc.ErrLevel, peers[i].Name, peers[i].Address, obstacle)
		}
	}
	if err := s.propose(&pb.Command{Change: &pb.Command_Level{Level: uint32(catalog.MaxLevel)}}); err != nil {
		return err
	}
	s.logger.Info("raised the feature level; servers of earlier releases can no longer join", "level", catalog.MaxLevel)
	return nil
}

// prepareForLevel hands a member of Raft the secret if it lacks it, and returns nil once it is ready.
func (s *Server) prepareForLevel(ctx context.Context, peer *pb.PeerState) error {
	pong, link := s.ping(ctx, peer.Id), s.options.Peers.LinkTo(peer.Id)
	switch {
	case pong == nil || link == nil:
		return errors.New("does not answer; start it, or remove it")
	case catalog.Level(pong.MaxLevel) < catalog.MaxLevel:
		return errors.New("runs an earlier release; upgrade it")
	case link.Proven():
		return nil
	}
	if err := s.giveSecret(ctx, link.Address()); err != nil {
		return fmt.Errorf("does not take the servers' secret: %s", err.Error())
	}
	return errors.New("has yet to prove the servers' secret")
}

// requireLevel returns nil if the cluster has a feature level. Otherwise it names the server that holds it back.
func (s *Server) requireLevel(ctx context.Context, o *office, level catalog.Level) error {
	ctx, cancel := context.WithTimeout(ctx, levelPatience)
	defer cancel()
	for {
		applied := s.fsm.applied.Next()
		if s.Catalog().Level >= level {
			return nil
		}
		if !wake.Wait(ctx, applied, levelPatience) {
			break
		}
	}
	if obstacle := o.pilot.levelObstacle.Load(); obstacle != nil {
		return *obstacle
	}
	return rpc.ErrLevel
}
