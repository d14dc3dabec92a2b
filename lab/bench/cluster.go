//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/muster-registry/muster/agent/certs"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/lab/internal/rig"
)

const (
	httpsPort                               = 8501
	authorityFile, certificateFile, keyFile = "ca.pem", "node.pem", "node-key.pem"
	serverName                              = "server.dc1.consul"
)

// with runs use on a new cluster.
func (b *bench) with(ctx context.Context, options rig.Options, use func(*rig.Cluster) error) error {
	options.Binary = b.binary
	cluster, err := rig.New(b.dir, options)
	if err != nil {
		return err
	}
	if err = cluster.Start(ctx); err == nil {
		err = use(cluster)
	}
	if err := errors.Join(err, cluster.Close()); err != nil {
		return err
	}
	return os.RemoveAll(cluster.Dir)
}

func httpOf(node *rig.Node) target {
	return target{address: netip.AddrPortFrom(node.Addr, rig.HTTPPort)}
}

// register gives an agent count instances with passing TTL checks, over 32 connections. Each service has perService of them.
func register(ctx context.Context, agent target, name string, count, perService int) error {
	requests := make([][]byte, count)
	for n := range requests {
		requests[n] = agent.request(http.MethodPut, "/v1/agent/service/register", fmt.Sprintf(
			`{"Name": "%s%d", "ID": "%s-%d", "Port": %d, "Tags": ["v1", "blue"], "Meta": {"zone": "a"}, "Check": {"TTL": "10m", "Status": "passing"}}`,
			name, n/perService, name, n, 8000+n%1000))
	}
	return agent.play(ctx, 32, requests)
}

// awaitPassing waits until a node lists count passing instances of a service.
func awaitPassing(ctx context.Context, node *rig.Node, service string, count int) error {
	return rig.Await(ctx, service+" to be listed", time.Minute, func(ctx context.Context) error {
		entries, _, err := node.Client.Health().Service(ctx, service, api.Query{Passing: true})
		if err == nil && len(entries) != count {
			return fmt.Errorf("%d of %d pass", len(entries), count)
		}
		return err
	})
}

// awaitSynced waits until the servers have all that an agent has.
func awaitSynced(ctx context.Context, agent *rig.Node) error {
	return rig.Await(ctx, agent.Name+" to sync", time.Minute, func(ctx context.Context) error {
		status, err := agent.Client.Agent().Sync(ctx)
		for _, item := range status.Items {
			if item.State != api.SyncSynced {
				return fmt.Errorf("%s is %s", item.ID, item.State)
			}
		}
		return err
	})
}

// secure makes certificates, and returns the configuration that has nodes verify each other and serve HTTPS, and that of an HTTPS client.
func (b *bench) secure() (hcl string, client *tls.Config, err error) {
	authority, err := certs.NewAuthority("", nil, time.Hour)
	if err != nil {
		return "", nil, err
	}
	signer, err := tls.X509KeyPair(authority.Certificate, authority.Key)
	if err != nil {
		return "", nil, err
	}
	uses := []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	node, err := certs.Issue(signer, certs.Subject{Names: []string{serverName}, Uses: uses}, time.Hour)
	for name, content := range map[string][]byte{authorityFile: authority.Certificate, certificateFile: node.Certificate, keyFile: node.Key} {
		err = errors.Join(err, os.WriteFile(filepath.Join(b.dir, name), content, 0o600))
	}
	client = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: serverName}
	client.RootCAs.AddCert(signer.Leaf)
	return fmt.Sprintf(`
		ports { https = %d }
		tls {
			defaults { ca_file = %q, cert_file = %q, key_file = %q, verify_outgoing = true }
			internal_rpc { verify_incoming = true, verify_server_hostname = true }
		}`, httpsPort, filepath.Join(b.dir, authorityFile), filepath.Join(b.dir, certificateFile), filepath.Join(b.dir, keyFile)), client, err
}
