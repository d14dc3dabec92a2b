package server

import (
	"bufio"
	"fmt"
	"io"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/server/raftstore"
)

// mayBackUp requires acl:write, because a snapshot holds every token's secret.
func (h *handlers) mayBackUp(token string) error {
	_, err := h.auth.Require(h.catalog.State(), token, acl.ACL, "", acl.Write)
	return err
}

// SaveSnapshot streams an archive of the catalog. Writes go on meanwhile.
func (h *handlers) SaveSnapshot(request *pb.SnapshotRequest, stream pb.Registry_SaveSnapshotServer) error {
	t := h.node.Term()
	switch {
	case request.Stale && !h.node.CaughtUp():
		return errkind.ErrNotCaughtUp
	case request.Stale:
	case t == nil || t.Confirm(stream.Context()) != nil:
		return errkind.ErrNotLeader
	}
	if err := h.mayBackUp(request.Token); err != nil {
		return err
	}
	state := h.catalog.State()
	if err := stream.Send(&pb.Chunk{Index: state.Index}); err != nil {
		return err
	}
	chunks := bufio.NewWriterSize(rpc.ChunkWriter(stream.Send), rpc.ChunkBytes)
	if err := raftstore.WriteArchive(chunks, state); err != nil {
		return err
	}
	return chunks.Flush()
}

// RestoreSnapshot replaces the catalog. Nothing is touched until the whole archive has been read and checked.
func (h *handlers) RestoreSnapshot(stream pb.Registry_RestoreSnapshotServer) error {
	saved, err := h.receiveArchive(stream)
	if err != nil {
		return fmt.Errorf("%w: %w", api.ErrNotRestored, err)
	}
	h.logger.Warn("replacing the catalog with a snapshot", "saved_at_index", saved.Index)
	// A new epoch makes every agent compare its node with the catalog, and repair the difference.
	state := saved.WithEpoch(newEpoch(), h.node.LastIndex()).AtLevel(h.catalog.State().Level)
	if err := h.restore(state); err != nil {
		h.logger.Error("a restore failed", "error", err) // its caller may be gone
		return err
	}
	h.logger.Info("replaced the catalog with a snapshot")
	return stream.SendAndClose(&pb.RestoreReply{})
}

func (h *handlers) receiveArchive(stream pb.Registry_RestoreSnapshotServer) (*catalog.State, error) {
	first, err := stream.Recv()
	if err != nil {
		return nil, err
	}
	t := h.leader.current()
	if t == nil {
		return nil, errkind.ErrNotLeader
	}
	if err := h.mayBackUp(first.Token); err != nil {
		return nil, err
	}
	saved, err := raftstore.ReadArchive(rpc.ChunkReader(stream.Recv))
	if err != nil {
		return nil, errkind.Invalidf("%w", err)
	}
	// A server of an earlier release would stop at it.
	return saved, t.members.RequireLevel(stream.Context(), saved.Level)
}

// restore goes on when its caller has left, so that the new catalog is not left without its built-in ACL records.
func (h *handlers) restore(state *catalog.State) error {
	// Nothing here may keep state: the server would hold three catalogs while Raft reads the new one back.
	write := func(to io.Writer) error { return raftstore.WriteSnapshot(to, state) }
	if err := h.node.Restore(h.running, state.Index, write); err != nil {
		return err
	}
	if err := h.leader.acls.CreateBuiltIns(); err != nil {
		// The cause's kind is dropped: an agent would take some kinds to mean that nothing was changed.
		return fmt.Errorf("the catalog was replaced, and was to get its built-in ACL records, but then: %s", err.Error())
	}
	return nil
}
