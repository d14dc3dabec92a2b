//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"net/netip"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/lab/internal/rig"
	"github.com/muster-registry/muster/server/raftstore"
)

// catalogOf returns the leader's catalog, or a server's own copy. That comes from its RPC port, since over HTTP any server may answer.
func catalogOf(ctx context.Context, server *rig.Node, own bool) (_ *catalog.State, err error) {
	if !own {
		archive, err := server.Client.Operator().SaveSnapshot(ctx, api.Query{})
		if err != nil {
			return nil, err
		}
		return raftstore.ReadArchive(bytes.NewReader(archive))
	}
	address := netip.AddrPortFrom(server.Addr, rig.ServerPort)
	conn, err := grpc.NewClient("passthrough:///"+address.String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	stream, err := pb.NewRegistryClient(conn).SaveSnapshot(ctx, &pb.SnapshotRequest{Stale: true})
	if err == nil {
		_, err = stream.Recv() // only the index, or a refusal
	}
	if err != nil {
		return nil, err
	}
	return raftstore.ReadArchive(rpc.ChunkReader(stream.Recv))
}
