package rpc

import (
	"context"
	"fmt"
	"io"
	"net"
	"time"
)

// The first byte of a connection says what follows.
const (
	LastRaftByte = 4
	GRPCByte     = 'P' // of HTTP/2's preface
	TLSByte      = 0x16
	// ProofByte opens a Raft connection that starts with the servers' handshake.
	ProofByte = 'S'
	// An agent first requests admission, before any TLS, and is told to wait or to enter.
	RequestByte = 'K'
	WaitByte    = 'W'
	EnterByte   = 'E'
)

const (
	// MaxAdmissionRequests lets an agent, instead of entering, ask once more and go to the back of the queue.
	MaxAdmissionRequests = 2
	// RemindEvery is how often an agent is told to wait, which it takes as a sign of life for twice as long.
	RemindEvery = 5 * time.Second
)

// RequestAdmission returns once the server says to enter, and calls waiting each time that it says to wait.
func RequestAdmission(ctx context.Context, conn net.Conn, waiting func()) error {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	word := []byte{RequestByte}
	if _, err := conn.Write(word); err != nil {
		return err
	}
	for {
		if _, err := io.ReadFull(conn, word); err != nil {
			return fmt.Errorf("wait to be let in: %w", err)
		}
		switch word[0] {
		case EnterByte:
			return nil
		case WaitByte:
			waiting()
		default:
			return fmt.Errorf("it is not a Muster server's port (first byte %#x)", word[0])
		}
	}
}
