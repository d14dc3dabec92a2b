package membership

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

// levelPatience is how long a request waits for a leader that may be about to raise the feature level.
const levelPatience = 2 * time.Second

// raiseLevel takes the cluster to this release's feature level, once every server in Raft, living or not, has reported it.
// That one has not is no error.
func (m *Manager) raiseLevel(ctx context.Context) error {
	if m.catalog.State().Level >= catalog.MaxLevel {
		return nil
	}
	peers := m.roster.List()
	obstacles := make([]error, len(peers))
	var asking sync.WaitGroup
	for i, peer := range peers {
		if peer.Id != m.roster.node.ID() {
			asking.Go(func() { obstacles[i] = m.prepareForLevel(ctx, peer.Id) })
		}
	}
	asking.Wait()
	for i, obstacle := range obstacles {
		if obstacle != nil {
			m.levelObstacle.Store(new(fmt.Errorf("%w: server %s at %s %w", errkind.ErrLevel, peers[i].Name, peers[i].Address, obstacle)))
			return nil
		}
	}
	if err := m.roster.node.Propose(&pb.Command{Change: &pb.Command_Level{Level: uint32(catalog.MaxLevel)}}); err != nil {
		return err
	}
	m.roster.logger.Info("raised the feature level; servers of earlier releases can no longer join", "level", catalog.MaxLevel)
	return nil
}

// prepareForLevel hands a member of Raft the secret if it lacks it, and returns nil once it is ready.
func (m *Manager) prepareForLevel(ctx context.Context, id string) error {
	pong, link := m.roster.peers.Ping(ctx, id), m.roster.peers.LinkTo(id)
	switch {
	case pong == nil || link == nil:
		return errors.New("does not answer; start it, or remove it")
	case catalog.Level(pong.MaxLevel) < catalog.MaxLevel:
		return errors.New("runs an earlier release; upgrade it")
	case link.Proven():
		return nil
	}
	if err := m.admission.Give(ctx, link.Address()); err != nil {
		return fmt.Errorf("does not take the servers' secret: %s", err.Error())
	}
	return errors.New("has yet to prove the servers' secret")
}

// RequireLevel returns nil if the cluster has a feature level. Otherwise it names the server that holds it back.
func (m *Manager) RequireLevel(ctx context.Context, level catalog.Level) error {
	ctx, cancel := context.WithTimeout(ctx, levelPatience)
	defer cancel()
	for {
		changed := m.catalog.Changed()
		if m.catalog.State().Level >= level {
			return nil
		}
		if !wake.Wait(ctx, changed, levelPatience) {
			break
		}
	}
	if obstacle := m.levelObstacle.Load(); obstacle != nil {
		return *obstacle
	}
	return errkind.ErrLevel
}
