package serverauth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
)

// The handshake, in which neither end sends the key:
//
//  1. The dialler sends a nonce.
//  2. The listener sends a nonce and its MAC, which is all zeros if it has no key.
//  3. The dialler sends its MAC.
//
// Both MACs cover the listener's advertised address. Otherwise a stranger that is dialled could pass the
// messages on to a real server, and read all that follows.
const (
	nonceBytes = 32
	macBytes   = sha256.Size
)

var (
	// ErrUnproven means that the other end may not act as a server.
	ErrUnproven = errors.New("it has not proved that it is one of this cluster's servers")

	errHasNoKey = fmt.Errorf("%w: it has not been admitted, and its log says what it lacks", ErrUnproven)
	errWrongKey = fmt.Errorf("%w: it is of another cluster, or does not advertise that address", ErrUnproven)
	errNoOwnKey = errors.New("this server has not been admitted to the cluster")
)

// Challenge is the dialler's half of the handshake with the server at an address.
func (s *Secret) Challenge(conn io.ReadWriter, address string) (Proof, error) {
	key := s.held.Load().key
	if key == nil {
		return Proof{}, errNoOwnKey
	}
	ours := newNonce()
	if _, err := conn.Write(ours); err != nil {
		return Proof{}, err
	}
	answer := make([]byte, nonceBytes+macBytes)
	if _, err := io.ReadFull(conn, answer); err != nil {
		return Proof{}, err
	}
	theirs, given := answer[:nonceBytes], answer[nonceBytes:]
	switch {
	case hmac.Equal(given, make([]byte, macBytes)):
		return Proof{}, errHasNoKey
	case !hmac.Equal(given, key.mac("listener", ours, theirs, address)):
		return Proof{}, errWrongKey
	}
	if _, err := conn.Write(key.mac("dialler", ours, theirs, address)); err != nil {
		return Proof{}, err
	}
	return Proof{key}, nil
}

// Answer is the listener's half of the handshake.
func (s *Secret) Answer(conn io.ReadWriter) (Proof, error) {
	theirs := make([]byte, nonceBytes)
	if _, err := io.ReadFull(conn, theirs); err != nil {
		return Proof{}, err
	}
	key, ours, mac := s.held.Load().key, newNonce(), make([]byte, macBytes)
	if key != nil {
		mac = key.mac("listener", theirs, ours, s.address)
	}
	if _, err := conn.Write(slices.Concat(ours, mac)); err != nil {
		return Proof{}, err
	}
	given := make([]byte, macBytes)
	switch _, err := io.ReadFull(conn, given); {
	case err != nil:
		return Proof{}, err
	case key == nil:
		return Proof{}, errNoOwnKey
	case !hmac.Equal(given, key.mac("dialler", theirs, ours, s.address)):
		return Proof{}, errWrongKey
	}
	return Proof{key}, nil
}

func newNonce() []byte {
	nonce := make([]byte, nonceBytes)
	rand.Read(nonce)
	return nonce
}

func (k *Key) mac(role string, diallerNonce, listenerNonce []byte, address string) []byte {
	mac := hmac.New(sha256.New, k[:])
	mac.Write(slices.Concat(diallerNonce, listenerNonce, []byte(role+" "+address)))
	return mac.Sum(nil)
}

// Guard returns a connection that carries nothing more once its proof is not enough.
func (s *Secret) Guard(conn net.Conn, proof Proof) net.Conn { return guarded{conn, s, proof} }

type guarded struct {
	net.Conn
	secret *Secret
	proof  Proof
}

func (g guarded) Read(p []byte) (int, error) {
	n, err := g.Conn.Read(p)
	if !g.secret.Accepts(g.proof) {
		return 0, io.EOF // a server that meant no harm dials again, with proof
	}
	return n, err
}

func (g guarded) Write(p []byte) (int, error) {
	if !g.secret.Accepts(g.proof) {
		return 0, ErrUnproven
	}
	return g.Conn.Write(p)
}
