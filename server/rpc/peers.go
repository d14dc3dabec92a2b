package rpc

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

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/internal/serverauth"
)

// This file is how servers know each other: by a certificate, where those are checked, and by their shared secret.

const (
	// proofByte opens a Raft connection that starts with the servers' handshake.
	proofByte = 'S'
	// A link that is not proven tries again after proveAgain, since its server may have got the secret.
	proveAgain = 100 * time.Millisecond
)

// RequireCertificate refuses a call whose connection did not come with a server's certificate, where those are checked.
func RequireCertificate(ctx context.Context) error {
	if originOf(ctx).server {
		return nil
	}
	return fmt.Errorf("%w: only a server may make this call", acl.ErrPermissionDenied)
}

// RequireServer refuses a call from whoever may not act as a server.
func RequireServer(ctx context.Context) error {
	if err := RequireCertificate(ctx); err != nil {
		return err
	}
	if from := originOf(ctx); !from.secret.Accepts(*from.proof.Load()) {
		// Not final: a server that has just been admitted may not have given its proof yet.
		return fmt.Errorf("%w for this caller: %w", ErrNotLeader, serverauth.ErrUnproven)
	}
	return nil
}

// AnswerProof serves a Prove call. Its proof then holds for the other calls on the connection.
func AnswerProof(stream pb.Registry_ProveServer) error {
	if err := RequireCertificate(stream.Context()); err != nil {
		return err
	}
	from := originOf(stream.Context())
	proof, err := from.secret.Answer(chunkStream{ChunkReader(stream.Recv), ChunkWriter(stream.Send)})
	if err == nil {
		from.proof.Store(&proof)
	}
	return err
}

type chunkStream struct {
	io.Reader
	io.Writer
}

// acceptRaft takes the handshake, if the connection starts with one, and refuses a stranger.
func (p *Port) acceptRaft(ctx context.Context, conn *sorted) (net.Conn, error) {
	if !conn.from.server {
		return nil, errors.New("only a server's certificate may speak Raft")
	}
	select {
	case <-p.door.opened: // the secret is loaded by then
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	secret := p.options.Secret
	if conn.first != proofByte {
		if !secret.Accepts(serverauth.Proof{}) {
			return nil, fmt.Errorf("it may not speak Raft: %w", serverauth.ErrUnproven)
		}
		return secret.Guard(conn, serverauth.Proof{}), nil
	}
	if _, err := io.CopyN(io.Discard, conn, 1); err != nil {
		return nil, err
	}
	if err := p.limitHandshake(conn); err != nil {
		return nil, err
	}
	proof, err := secret.Answer(conn)
	return secret.Guard(conn, proof), cmp.Or(err, conn.SetDeadline(time.Time{}))
}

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
	if _, err = conn.Write([]byte{proofByte}); err == nil {
		proof, err = c.secret.Challenge(conn, address)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the server at %s: %w", address, err), ignoreClosed(conn.Close()))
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
	cc, err := overConn(conn)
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
		return decode(err)
	}
	proof, err := l.client.secret.Challenge(chunkStream{ChunkReader(stream.Recv), ChunkWriter(stream.Send)}, l.address)
	if status.Code(err) == codes.Unimplemented {
		return fmt.Errorf("%w: it runs an earlier release, and must be upgraded", serverauth.ErrUnproven)
	} else if err != nil {
		return decode(err)
	}
	// The call ends once the server has taken this one's proof.
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		return cmp.Or(decode(err), serverauth.ErrUnproven)
	}
	l.proof.Store(&proof)
	l.client.changed.Wake()
	return nil
}
