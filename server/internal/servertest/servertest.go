// Package servertest holds what the tests of a server's parts share.
package servertest

import (
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/serverauth"
)

// Epoch is that of every new Catalog.
const Epoch = 7

// Catalog applies each proposal at once, in place of Raft. It is safe for concurrent use.
type Catalog struct {
	*catalog.Current
	// Applied, if set, is told of each entry before readers can see it.
	Applied func(*catalog.State, catalog.Changes)

	t  testing.TB
	mu sync.Mutex // held while applying
}

// NewCatalog returns a Catalog with no records.
func NewCatalog(t testing.TB) *Catalog {
	c := &Catalog{Current: catalog.NewCurrent(), t: t}
	c.Commit(&pb.Command{Change: &pb.Command_Genesis{Genesis: &pb.Genesis{Epoch: Epoch}}})
	return c
}

// Propose applies a copy of a command, as Raft would, and returns the catalog's verdict.
func (c *Catalog) Propose(command *pb.Command) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	txn := c.State().Begin()
	err := txn.Apply(txn.Index+1, proto.CloneOf(command))
	state, changes := txn.Commit()
	if c.Applied != nil {
		c.Applied(state, changes)
	}
	c.Set(state)
	return err
}

// Commit is Propose for a command that must work.
func (c *Catalog) Commit(command *pb.Command) {
	c.t.Helper()
	Must(c.t, c.Propose(command))
}

// ChangeACL commits a change to a token, policy or role.
func (c *Catalog) ChangeACL(change *pb.ACLChange) {
	c.t.Helper()
	c.Commit(&pb.Command{Change: &pb.Command_Acl{Acl: change}})
}

// AddToken stores a token that has some rules, and returns its accessor.
func (c *Catalog) AddToken(secret, rules string) string {
	c.t.Helper()
	policy := &pb.Policy{Id: uuid.NewString(), Name: secret, Rules: rules}
	token := &pb.Token{AccessorId: uuid.NewString(), SecretId: secret, Grants: &pb.Grants{Policies: []*pb.Reference{{Id: policy.Id}}}}
	c.ChangeACL(&pb.ACLChange{Change: &pb.ACLChange_Policy{Policy: policy}})
	c.ChangeACL(&pb.ACLChange{Change: &pb.ACLChange_Token{Token: token}})
	return token.AccessorId
}

// Sync commits the next batch of a node's agent, whose ID is Agent(node).
func (c *Catalog) Sync(node string, edits ...*pb.Edit) {
	c.t.Helper()
	after := c.State().SyncState(Agent(node)).GetLastBatch()
	c.Commit(&pb.Command{Change: &pb.Command_Sync{Sync: &pb.SyncCommand{
		Node: node, Holder: string(Agent(node)), Batch: after + 1, After: after, Edits: edits,
	}}})
}

// Drain commits a drain.
func (c *Catalog) Drain(drain *pb.Drain) {
	c.t.Helper()
	c.Commit(&pb.Command{Change: &pb.Command_Drain{Drain: &pb.DrainChange{Drain: drain}}})
}

// Credential is that of the agent on a node.
func Credential(node string) *pb.Credential {
	return &pb.Credential{Datacenter: "dc1", Node: node, Secret: []byte("sixteen bytes or more")}
}

// Agent is the ID that goes with Credential.
func Agent(node string) pb.AgentID { return catalog.AgentIDOf(node, Credential(node).Secret) }

// Node puts a node, whose ID follows from its name.
func Node(name string) *pb.Edit {
	node := &pb.Node{Id: uuid.NewSHA1(uuid.Nil, []byte(name)).String(), Name: name, Address: "192.0.2.1"}
	return &pb.Edit{Edit: &pb.Edit_Node{Node: node}}
}

// Service puts an instance, whose ID is its name.
func Service(name string, tags ...string) *pb.Edit {
	return &pb.Edit{Edit: &pb.Edit_Service{Service: &pb.Service{Id: name, Name: name, Tags: tags, Port: 80, PassingWeight: 1}}}
}

// Check puts a check of a service or, with none, of the node.
func Check(id, service string, status pb.Status) *pb.Edit {
	return &pb.Edit{Edit: &pb.Edit_Check{Check: &pb.Check{Id: id, Name: id, ServiceId: service, Status: status}}}
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for a condition that nothing signals. Its limit only matters to a test that fails.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// NewSecret returns the secret of the server at an address. It has no key yet, and stores none.
func NewSecret(t testing.TB, address string) *serverauth.Secret {
	t.Helper()
	secret := serverauth.New(address)
	Must(t, secret.Load(noDisk{}))
	return secret
}

type noDisk struct{}

func (noDisk) ServerSecret() ([]byte, bool, error) { return nil, false, nil }
func (noDisk) SetServerSecret([]byte, bool) error  { return nil }

// Listen opens a port on loopback.
func Listen(t testing.TB) (net.Listener, netip.AddrPort) {
	t.Helper()
	port, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	return port, netip.MustParseAddrPort(port.Addr().String())
}
