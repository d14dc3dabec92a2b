package rpcclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/serverauth"
	"github.com/muster-registry/muster/internal/wake"
)

// A link that is not proven tries again after proveAgain, since its server may have got the secret.
const proveAgain = 100 * time.Millisecond

// ActAsServer makes the Client prove a secret to the other servers, and check theirs. Call it before Run.
func (c *Client) ActAsServer(secret *serverauth.Secret) { c.secret = secret }

// DialRaft connects to the Raft of the server at an address. It needs ActAsServer.
func (c *Client) DialRaft(ctx context.Context, address string) (net.Conn, error) {
	conn, err := c.dialer.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	// The first release knows no handshake. A server that has proved itself on a link does, and may require it already.
	if !c.secret.Required() && !c.provenAt(address) {
		return c.secret.Guard(conn, serverauth.Proof{}), nil
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var proof serverauth.Proof
	if _, err = conn.Write([]byte{rpc.ProofByte}); err == nil {
		proof, err = c.secret.Challenge(conn, address)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the server at %s: %w", address, err), rpc.IgnoreClosed(conn.Close()))
	}
	return c.secret.Guard(conn, proof), nil
}

func (c *Client) provenAt(address string) bool {
	for _, l := range c.Links() {
		if l.address == address && l.Proven() {
			return true
		}
	}
	return false
}

// GiveSecret hands the secret to the server at an address, to which there may be no link.
func (c *Client) GiveSecret(ctx context.Context, address string, secret *pb.ServerSecret) error {
	conn, err := c.dialer.Dial(ctx, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	cc, err := rpc.OverConn(conn)
	if err != nil {
		return err
	}
	_, err = pb.NewRegistryClient(cc).GiveSecret(ctx, secret)
	return errors.Join(err, cc.Close())
}

// Proven reports whether the link's server has shown that it holds this server's secret.
func (l *Link) Proven() bool {
	proof := l.proof.Load()
	return proof != nil && l.client.secret.Proves(*proof)
}

// authenticate returns nil if this server may go on using the link, and so tell its other end secrets.
func (l *Link) authenticate(ctx context.Context) error {
	secret, err := l.client.secret, serverauth.ErrUnproven
	if _, held := secret.Key(); held && !l.Proven() {
		err = l.prove(ctx)
	}
	if l.Proven() || !secret.Required() && l.client.trusts(l.address) {
		return nil
	}
	return cmp.Or(err, serverauth.ErrUnproven)
}

// keepAuthenticating follows the changes of the secret, and returns when the link must close.
func (l *Link) keepAuthenticating(ctx context.Context) error {
	for {
		changed := l.client.secret.Changed()
		if err := l.authenticate(ctx); err != nil {
			return err
		}
		wait := proveAgain
		if l.Proven() {
			wait = time.Hour
		}
		if !wake.Wait(ctx, changed, wait) {
			return ctx.Err()
		}
	}
}

func (l *Link) prove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, maxSilence)
	defer cancel()
	stream, err := l.Prove(ctx)
	if err != nil {
		return rpc.Decode(err)
	}
	proof, err := l.client.secret.Challenge(rpc.ChunkStream(stream.Recv, stream.Send), l.address)
	if status.Code(err) == codes.Unimplemented {
		return fmt.Errorf("%w: it runs an earlier release, and must be upgraded", serverauth.ErrUnproven)
	} else if err != nil {
		return rpc.Decode(err)
	}
	// The call ends once the server has taken this one's proof.
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		return cmp.Or(rpc.Decode(err), serverauth.ErrUnproven)
	}
	l.proof.Store(&proof)
	l.client.changed.Wake()
	return nil
}

// pingTimeout bounds a server's question to a peer.
const pingTimeout = 500 * time.Millisecond

// Ping returns nil if the server with an ID has no link, or does not answer in time.
func (c *Client) Ping(ctx context.Context, id string) *pb.Pong {
	l := c.LinkTo(id)
	if l == nil {
		return nil
	}
	asking, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	pong, err := l.Ping(asking, &pb.PingRequest{})
	if err != nil && ctx.Err() == nil {
		c.logger.Debug("a peer did not answer a ping", "peer", l.Name(), "error", err)
	}
	return pong
}

// AddressOf is the address that the server with an ID advertises, or "" if there is no link to it.
func (c *Client) AddressOf(id string) string {
	if l := c.LinkTo(id); l != nil {
		return l.Server.Address
	}
	return ""
}
