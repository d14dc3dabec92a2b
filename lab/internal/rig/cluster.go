//go:build linux

// Package rig runs real Muster processes on loopback addresses, for the programs in lab. It needs Linux,
// where all of 127.0.0.0/8 is local and /proc describes a process.
package rig

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/wake"
)

// Every node has an address of its own, and so the default ports.
const (
	HTTPPort   = 8500
	GossipPort = 8301
	ServerPort = 8300
)

// Build compiles the program into dir and returns its path. Flags go to `go build`.
func Build(ctx context.Context, dir string, flags ...string) (string, error) {
	binary := filepath.Join(dir, "muster")
	args := slices.Concat([]string{"build", "-o", binary}, flags, []string{"github.com/muster-registry/muster/cmd/muster"})
	if output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build muster: %w: %s", err, output)
	}
	return binary, nil
}

// Options describe a cluster.
type Options struct {
	Binary          string
	Servers, Agents int
	// ManagementToken turns ACLs on, denying by default. Agents and each node's Client use it.
	ManagementToken string
	// HCL is configuration for every node.
	HCL []string
}

// Cluster owns some nodes and the directory that holds their data and logs. It is safe for concurrent use.
type Cluster struct {
	Dir string

	options Options
	// claim holds a port on the first address of the cluster's /24, so that no other cluster picks it.
	claim  net.Listener
	prefix [4]byte

	mu    sync.Mutex
	nodes []*Node
}

// New describes a cluster under dir, and starts nothing.
func New(dir string, options Options) (*Cluster, error) {
	c := &Cluster{options: options}
	var err error
	for range 10 {
		c.prefix = [4]byte{127, byte(20 + rand.N(230)), byte(rand.N(256)), 0}
		if c.claim, err = net.Listen("tcp", netip.AddrPortFrom(c.Address(0), HTTPPort).String()); err == nil {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("find free loopback addresses: %w", err)
	}
	if c.Dir, err = os.MkdirTemp(dir, "cluster-"); err != nil {
		return nil, errors.Join(err, c.claim.Close())
	}
	for n := range options.Servers + options.Agents {
		if _, err := c.Add(n < options.Servers); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

// Address is the nth of the cluster's 255. Nodes take them from 1 upwards.
func (c *Cluster) Address(n byte) netip.Addr {
	address := c.prefix
	address[3] = n
	return netip.AddrFrom4(address)
}

// Add describes one more node, and does not start it.
func (c *Cluster) Add(server bool) (*Node, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	number := len(c.nodes) + 1
	if number > 255 {
		return nil, errors.New("a cluster has addresses for 255 nodes")
	}
	n := &Node{Name: fmt.Sprintf("agent-%d", number), Addr: c.Address(byte(number)), Server: server, Binary: c.options.Binary}
	n.HCL = append([]string{"enable_debug = true", "limits { http_max_conns_per_client = 20000 }"}, c.options.HCL...)
	if server {
		n.Name = fmt.Sprintf("server-%d", number)
		n.HCL = append(n.HCL, fmt.Sprintf("server = true, bootstrap_expect = %d", c.options.Servers))
	}
	if token := c.options.ManagementToken; token != "" {
		n.HCL = append(n.HCL, fmt.Sprintf(`acl { enabled = true, default_policy = "deny", tokens { agent = %q } }`, token))
		if server {
			n.HCL = append(n.HCL, fmt.Sprintf(`acl { tokens { initial_management = %q } }`, token))
		}
	}
	for s := range c.options.Servers {
		n.Join = append(n.Join, c.Address(byte(s+1)))
	}
	n.DataDir, n.LogPath = filepath.Join(c.Dir, n.Name), filepath.Join(c.Dir, n.Name+".log")
	var err error
	if n.Client, err = api.New(api.Config{Address: n.URL(), Token: c.options.ManagementToken}); err != nil {
		return nil, err
	}
	c.nodes = append(c.nodes, n)
	return n, nil
}

// Nodes lists every node, running or not, in the order of their addresses.
func (c *Cluster) Nodes() []*Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.nodes)
}

// Servers lists the nodes that are servers.
func (c *Cluster) Servers() []*Node {
	return slices.DeleteFunc(c.Nodes(), func(n *Node) bool { return !n.Server })
}

// Agents lists the nodes that are not servers.
func (c *Cluster) Agents() []*Node {
	return slices.DeleteFunc(c.Nodes(), func(n *Node) bool { return n.Server })
}

// Start starts every node, and waits until each finds itself in the catalog.
func (c *Cluster) Start(ctx context.Context) error {
	for _, n := range c.Nodes() {
		if err := n.Start(ctx); err != nil {
			return err
		}
	}
	for _, n := range c.Nodes() {
		if err := n.AwaitListed(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Leader waits until a running server says that it leads.
func (c *Cluster) Leader(ctx context.Context) (leader *Node, err error) {
	err = Await(ctx, "a leader", 30*time.Second, func(ctx context.Context) error {
		for _, n := range c.Servers() {
			if n.Running() && n.leads(ctx) {
				leader = n
				return nil
			}
		}
		return errors.New("no server says that it leads")
	})
	return leader, err
}

func (n *Node) leads(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond) // it may be paused
	defer cancel()
	self, err := n.Client.Agent().Self(ctx)
	return err == nil && strings.EqualFold(self.Stats["raft"]["state"], "leader")
}

// Close kills every node. It leaves Dir for its caller to keep or remove.
func (c *Cluster) Close() error {
	err := c.claim.Close()
	for _, n := range c.Nodes() {
		err = errors.Join(err, n.Kill())
		n.Client.Close()
	}
	return err
}

// Await calls probe until it succeeds. If time runs out first, it returns the last failure.
func Await(ctx context.Context, what string, limit time.Duration, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		err := probe(ctx)
		if err == nil {
			return nil
		}
		if !wake.Wait(ctx, nil, 5*time.Millisecond) {
			return fmt.Errorf("wait %v for %s: %w", limit, what, err)
		}
	}
}
