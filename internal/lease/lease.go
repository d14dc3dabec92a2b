// Package lease holds the rules by which a TTL check, or a whole node, is alive or over. It is pure: it
// has no I/O, no clock and no goroutines, and is not safe for concurrent use.
//
// An agent keeps one Issuer, with an Outbox for each link, and each server keeps one Table. Every
// time in this package is a reading of the caller's own monotonic clock.
package lease

import (
	"math"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
)

// The default and the bounds of node_ttl.
const (
	DefaultNodeTTL = 5 * time.Second
	MinNodeTTL     = time.Second
	MaxNodeTTL     = time.Hour
)

// The timings that keep a dead service from being reported for more than 250 ms past its TTL.
const (
	// TickEvery is how often a Table needs its Tick.
	TickEvery = 10 * time.Millisecond
	// askAfter lets a heartbeat that came at the last moment arrive before the peers are troubled.
	askAfter = 50 * time.Millisecond
	// judgeAfter is how long the peers have to answer.
	judgeAfter = 75 * time.Millisecond
	// ViewGrace is how long past a deadline an answer given before it may still be served.
	ViewGrace = 175 * time.Millisecond
	// ViewLife is the longest that an answer is good for.
	ViewLife = time.Second

	// A server that missed its ticks for longer than hiccup may have answers waiting unread.
	hiccup = 100 * time.Millisecond
	// After a stall, agents have given up their links, and it knows no more than one that just started.
	stall = time.Second
	// Its peers' word is not enough until the agents that they do not hear have had time to dial it again.
	redial = time.Second
	// It trusts itself once no further agent has reported for quietPeriod, or it has kept none waiting for maxUnsettled.
	quietPeriod  = 5 * time.Second
	maxUnsettled = 30 * time.Second

	// KeepAlive is the longest that an agent lets pass between two messages, apart from its load allowance.
	KeepAlive = time.Second
	// Whatever its load allowance, it speaks so many times within its node_ttl.
	messagesPerNodeTTL = 3
	// A node whose agent is heard, but whose lease does not count yet, is not judged for this long and its load allowance.
	// That covers a restarted agent's overdue probes, and the exchange of its inventory.
	awaitNodeLease = 2 * time.Second

	// A lease that the catalog has no use for is kept this long, since its check may be on its way.
	orphanLife = time.Minute
	// maxPerAgent bounds one agent's leases, and the items of its inventory, well above the number that it may have.
	maxPerAgent = 1 << 17

	// MaxCheckIDBytes leaves room above what the catalog takes.
	MaxCheckIDBytes = 2 * catalog.MaxNameBytes

	never   = time.Duration(math.MinInt64 / 2)
	forever = time.Duration(math.MaxInt64 / 2)
)

// silentAfter is for an agent with no load allowance.
var silentAfter = pacing.LoadAllowance(0).SilentAfter()

// Timestamp writes a wall-clock time for a check's output, the same whether an agent or a server expired it.
func Timestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// Change names an item of an agent. For the node itself, it covers all that is on the node.
type Change struct {
	Agent pb.AgentID
	Item  catalog.ItemKey
}
