package rpc

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/pb"
)

// EnrollProtocol is offered in the TLS handshake to ask for a connection that carries one pb.EnrollRequest and its reply.
const EnrollProtocol = "muster-enroll"

const maxEnrollBytes = 32 << 10

// ReadEnrollMessage reads a request or a reply.
func ReadEnrollMessage(from io.Reader, into proto.Message) error {
	options := protodelim.UnmarshalOptions{MaxSize: maxEnrollBytes, UnmarshalOptions: proto.UnmarshalOptions{DiscardUnknown: true}}
	return options.UnmarshalFrom(bufio.NewReader(from), into)
}

// WriteEnrollMessage is the inverse of ReadEnrollMessage.
func WriteEnrollMessage(to io.Writer, message proto.Message) error {
	_, err := protodelim.MarshalTo(to, message)
	return err
}

// Enroll asks the server at an address for a certificate. Its Security must dial with TLS, which verifies the server first.
func (d Dialer) Enroll(ctx context.Context, address string, request *pb.EnrollRequest) (*pb.EnrollReply, error) {
	config := d.Security.Outgoing()
	if config == nil {
		return nil, errors.New("a token is never sent for a certificate without TLS")
	}
	config.NextProtos = []string{EnrollProtocol}
	conn, err := d.DialTCP(ctx, address, ConnectTimeout)
	if err != nil {
		return nil, err
	}
	conn = CloseWith(ctx, conn)
	defer conn.Close()
	if err := RequestAdmission(ctx, conn, func() {}); err != nil {
		return nil, err
	}
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	if secure.ConnectionState().NegotiatedProtocol != EnrollProtocol {
		return nil, errors.New("it hands out no certificates; it needs auto_encrypt.allow_tls, and to have joined its cluster")
	}
	if err := WriteEnrollMessage(secure, request); err != nil {
		return nil, err
	}
	reply := &pb.EnrollReply{}
	if err := ReadEnrollMessage(secure, reply); err != nil {
		return nil, err
	}
	if reply.Refusal != "" {
		return nil, errors.New(reply.Refusal)
	}
	return reply, nil
}
