package agent

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-registry/muster/agent/certs"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

const (
	// nextServerAfter keeps a hung server from holding up the request to another.
	nextServerAfter = 250 * time.Millisecond
	// enrollTimeout leaves time to wait in a busy server's queue.
	enrollTimeout = 30 * time.Second
)

// startEnrolling keeps the certificate of a client with auto_encrypt.
func (a *Agent) startEnrolling() error {
	if a.certs.Enrolled != nil {
		a.own(func(ctx context.Context) { a.certs.Enrolled.Keep(ctx, a.enroll) })
	}
	return nil
}

// retryEnrolling is for when the servers or the agent's token have changed.
func (a *Agent) retryEnrolling() {
	if a.certs.Enrolled != nil {
		a.certs.Enrolled.Retry()
	}
}

// enroll asks one server after another, among those that this agent may link to, and returns the first certificate.
func (a *Agent) enroll(ctx context.Context, certificateRequest []byte) (*pb.EnrollReply, error) {
	servers := a.client.Addresses()
	if len(servers) == 0 {
		return nil, certs.ErrNoServer
	}
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	request := &pb.EnrollRequest{Datacenter: a.config.Datacenter, Node: a.config.NodeName, Token: a.tokens.Agent(), Request: certificateRequest}

	ctx, cancel := context.WithTimeout(ctx, enrollTimeout)
	defer cancel()
	replies, failures := make(chan *pb.EnrollReply, len(servers)), make([]error, len(servers))
	var asking sync.WaitGroup
	for i, address := range servers {
		asking.Go(func() {
			wake.Wait(ctx, nil, time.Duration(i)*nextServerAfter)
			reply, err := a.dialer().Enroll(ctx, address, request)
			if err != nil {
				failures[i] = fmt.Errorf("%s: %w", address, err)
				return
			}
			replies <- reply
			cancel()
		})
	}
	asking.Wait()
	if len(replies) > 0 {
		return <-replies, nil
	}
	slices.SortFunc(failures, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return nil, errors.Join(failures...)
}
