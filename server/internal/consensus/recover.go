package consensus

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/server/raftstore"
)

// recoverQuorum replaces Raft's members with those in peers.json, if an operator has put one in Raft's directory.
func (n *Node) recoverQuorum(config *raft.Config, scratch func() raft.FSM) error {
	path := filepath.Join(n.options.Dir, "peers.json")
	peers, err := raftstore.ReadPeers(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if !slices.ContainsFunc(peers.Servers, func(peer raft.Server) bool { return peer.ID == config.LocalID }) {
		return fmt.Errorf("%s does not list this server, whose ID is %s", path, config.LocalID)
	}
	// Recovery replays the log into a state machine that is of no use afterwards.
	if err := raft.RecoverCluster(config, scratch(), n.store, n.store, n.store.Snapshots, n.transport, peers); err != nil {
		return fmt.Errorf("recover from %s: %w", path, err)
	}
	n.logger.Warn("recovered Raft's members from a file, which is now deleted", "file", path, "servers", len(peers.Servers))
	return os.Remove(path)
}
