package listener

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
)

// Enroller hands out the certificates of client agents.
type Enroller interface {
	// Authority is nil while there are none to hand out or to take.
	Authority() (*x509.Certificate, error)
	Sign(*pb.EnrollRequest) (*pb.EnrollReply, error)
}

// errEnrolled ends a connection that has served its one purpose.
var errEnrolled = errors.New("it has been given a certificate")

// authority is nil until the port is open.
func (p *Port) authority() (*x509.Certificate, error) {
	select {
	case <-p.queue.opened:
		if p.enroller != nil {
			return p.enroller.Authority()
		}
	default:
	}
	return nil, nil
}

// withAuthority also takes an authority's certificates, and lets a client that only asks for one do without.
func withAuthority(config *tls.Config, authority *x509.Certificate) *tls.Config {
	enrolling := config.Clone()
	enrolling.ClientAuth, enrolling.NextProtos = tls.NoClientCert, []string{rpc.EnrollProtocol}
	enrolling.SessionTicketsDisabled = true // or a session with no certificate might be resumed for more

	config = config.Clone()
	if config.ClientCAs != nil {
		config.ClientCAs = config.ClientCAs.Clone()
		config.ClientCAs.AddCert(authority)
	}
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, rpc.EnrollProtocol) {
			return enrolling, nil
		}
		return nil, nil
	}
	return config
}

// isEnrolled reports whether a peer has its certificate from the authority. It is then no server, whatever else is checked.
func isEnrolled(state *tls.ConnectionState, authority *x509.Certificate) bool {
	return authority != nil && len(state.PeerCertificates) > 0 && slices.Equal(state.PeerCertificates[0].RawIssuer, authority.RawSubject)
}

// enroll answers one request, within the time for a handshake. It always returns the reason to close the connection.
func (p *Port) enroll(conn *tls.Conn) error {
	request := &pb.EnrollRequest{}
	if err := rpc.ReadEnrollMessage(conn, request); err != nil {
		return err
	}
	reply, refusal := p.enroller.Sign(request)
	if refusal != nil {
		reply = &pb.EnrollReply{Refusal: refusal.Error()}
	}
	err := rpc.WriteEnrollMessage(conn, reply)
	if refusal != nil {
		return errors.Join(fmt.Errorf("node %.64q gets no certificate: %w", request.Node, refusal), err)
	}
	if err != nil {
		return err
	}
	p.options.Logger.Info("signed a client's certificate", "node", request.Node, "from", conn.RemoteAddr().String())
	return errEnrolled
}
