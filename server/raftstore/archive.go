package raftstore

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/seal"
)

// MaxArchiveBytes bounds an archive's content, once unpacked.
const MaxArchiveBytes = 1 << 30

// WriteArchive writes the file that an operator keeps: a snapshot in gzip, whose checksum covers the whole.
func WriteArchive(to io.Writer, state *catalog.State) error {
	packed := gzip.NewWriter(to)
	return errors.Join(WriteSnapshot(packed, state), packed.Close())
}

// ReadArchive is the inverse of WriteArchive.
func ReadArchive(from io.Reader) (*catalog.State, error) {
	unpacked, err := gzip.NewReader(from)
	if err != nil {
		return nil, fmt.Errorf("%w, or not a snapshot: %w; use another backup", seal.ErrDamaged, err)
	}
	limited := &io.LimitedReader{R: unpacked, N: MaxArchiveBytes}
	state, err := ReadSnapshot(limited)
	if err == nil {
		// The checksum is only compared at the end.
		if _, err = io.Copy(io.Discard, limited); err != nil {
			err = fmt.Errorf("%w: %w", seal.ErrDamaged, err)
		}
	}
	switch {
	case limited.N == 0:
		return nil, fmt.Errorf("it unpacks to more than the limit of %d bytes", MaxArchiveBytes)
	case errors.Is(err, seal.ErrDamaged):
		return nil, fmt.Errorf("%w; use another backup (one that Consul saved cannot be read either)", err)
	case errors.Is(err, seal.ErrNewer):
		return nil, fmt.Errorf("%w; upgrade before you restore it", err)
	case err != nil:
		return nil, err
	}
	return state, nil
}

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
