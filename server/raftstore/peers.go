package raftstore

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/catalog"
)

// ReadPeers reads the servers that an operator has listed to recover quorum with, in Consul's format.
func ReadPeers(path string) (raft.Configuration, error) {
	var peers raft.Configuration
	text, err := os.ReadFile(path)
	if err != nil {
		return peers, err
	}
	var listed []struct {
		ID, Address string
		NonVoter    bool `json:"non_voter"`
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&listed); err != nil {
		return peers, fmt.Errorf(`%s must be a list of objects with "id" and "address": %w`, path, err)
	}
	for _, peer := range listed {
		if _, err := netip.ParseAddrPort(peer.Address); err != nil || !catalog.IsUUID(peer.ID) {
			return peers, fmt.Errorf(`%s: each server needs its node ID as "id" and its IP address and port as "address", not %q and %q`, path, peer.ID, peer.Address)
		}
		server := raft.Server{ID: raft.ServerID(peer.ID), Address: raft.ServerAddress(peer.Address)}
		if peer.NonVoter {
			server.Suffrage = raft.Nonvoter
		}
		peers.Servers = append(peers.Servers, server)
	}
	return peers, nil
}
