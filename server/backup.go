package server

import (
	"bufio"
	"errors"
	"math/rand/v2"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/raftstore"
	"github.com/muster-registry/muster/server/rpc"
)

// mayBackUp requires acl:write, because a snapshot holds every token's secret.
func (s *Server) mayBackUp(token string) error {
	who, err := s.authenticate(s.Catalog(), token)
	if err != nil {
		return err
	}
	return who.Require(acl.ACL, "", acl.Write)
}

// SaveSnapshot streams an archive of the catalog. Writes go on meanwhile.
func (s *service) SaveSnapshot(request *pb.SnapshotRequest, stream pb.Registry_SaveSnapshotServer) error {
	switch o := s.inOffice(); {
	case request.Stale && !s.ready.Load():
		return errNotCaughtUp
	case request.Stale:
	case o == nil || s.confirm(stream.Context(), o) != nil:
		return rpc.ErrNotLeader
	}
	if err := s.mayBackUp(request.Token); err != nil {
		return err
	}
	state := s.Catalog()
	if err := stream.Send(&pb.Chunk{Index: state.Index}); err != nil {
		return err
	}
	chunks := bufio.NewWriterSize(rpc.ChunkWriter(stream.Send), rpc.ChunkBytes)
	return errors.Join(raftstore.WriteArchive(chunks, state), chunks.Flush())
}

// RestoreSnapshot replaces the catalog. Nothing is touched until the whole archive has been read and checked.
func (s *service) RestoreSnapshot(stream pb.Registry_RestoreSnapshotServer) error {
	saved, err := s.receiveArchive(stream)
	if err != nil {
		return notRestored(err)
	}
	s.logger.Warn("replacing the catalog with a snapshot", "saved_at_index", saved.Index)
	// A new epoch makes every agent compare its node with the catalog, and repair the difference.
	state := saved.Reborn(rand.Uint64()|1, s.raft.LastIndex()).AtLevel(s.Catalog().Level)
	if err := s.restore(state); err != nil {
		s.logger.Error("a restore failed", "error", err) // its caller may be gone
		return err
	}
	s.logger.Info("replaced the catalog with a snapshot")
	return stream.SendAndClose(&pb.RestoreReply{})
}

func (s *Server) receiveArchive(stream pb.Registry_RestoreSnapshotServer) (*catalog.State, error) {
	first, err := stream.Recv()
	if err != nil {
		return nil, err
	}
	o := s.inOffice()
	if o == nil {
		return nil, rpc.ErrNotLeader
	}
	if err := s.mayBackUp(first.Token); err != nil {
		return nil, err
	}
	saved, err := raftstore.ReadArchive(rpc.ChunkReader(stream.Recv))
	if err != nil {
		return nil, catalog.Invalidf("%w", err)
	}
	// A server of an earlier release would stop at it.
	return saved, s.requireLevel(stream.Context(), o, saved.Level)
}

// restore goes on when its caller has left, so that the new catalog is not left without its built-in ACL records.
func (s *Server) restore(state *catalog.State) error {
	if err := replaceCatalog(s.ctx, s.raft.Restore, state); err != nil {
		return err
	}
	if err := s.createBuiltInACLs(); err != nil {
		return unsure("the catalog was replaced, and was to get its built-in ACL records", err)
	}
	return nil
}
