// Package pacing holds every figure that follows the number of agents. Thousands of agents that acted as promptly
// as a few would hold up Raft's heartbeats, and so bring on an election, and more work. No renewal or bad news waits for these
// on its way to the leases.
package pacing

import "time"

// ManyAgents is the size from which a cluster counts as large, and spaces out its routine work.
const ManyAgents = 500

// LoadAllowance is how much longer a server and its agents wait for each other: a second for every ManyAgents.
// The server works it out, and tells its agents.
type LoadAllowance time.Duration

// MaxAllowance keeps an idle agent's messages within the 5 s for which a server that has just started waits for them.
const MaxAllowance = LoadAllowance(4 * time.Second)

// AllowanceFor goes by the agents that are linked to a server or waiting to be.
// The catalog would not do: it can be empty just when a server is busiest, after its start.
func AllowanceFor(agents int) LoadAllowance {
	return Received(int64(time.Duration(agents/ManyAgents) * time.Second))
}

// Received bounds an allowance that came in a message.
func Received(nanoseconds int64) LoadAllowance {
	return min(max(LoadAllowance(nanoseconds), 0), MaxAllowance)
}

// Extend adds the allowance to a wait for a message that an idle agent or a busy server may put off.
func (a LoadAllowance) Extend(wait time.Duration) time.Duration { return wait + time.Duration(a) }

// SilentAfter is how long no server must have heard an agent before its name can be taken. It covers three missed messages.
func (a LoadAllowance) SilentAfter() time.Duration { return 2*time.Second + 3*time.Duration(a) }

// HedgeAfter is the silence after which a call also goes to the next server. Most calls end at the leader
// whoever takes them, so thousands of agents that asked again as soon as it was slow would keep it so.
func (a LoadAllowance) HedgeAfter() time.Duration { return MinHedgeAfter + time.Duration(a)*3/20 }

// MinHedgeAfter is HedgeAfter in a small cluster.
const MinHedgeAfter = 150 * time.Millisecond

// SyncHedgeAfter is HedgeAfter for batches and digests. All agents send those at once after an outage, and no
// reader waits for them: the leases carry the bad news. Word of a new leader cuts the wait short.
func (a LoadAllowance) SyncHedgeAfter() time.Duration { return a.Extend(MinHedgeAfter) }

// ProgressEvery is how often a leader says that it is working on a batch, which holds off the hedge.
// It stays at two thirds of SyncHedgeAfter, or a leader with thousands of batches waiting would do little but report on them.
func (a LoadAllowance) ProgressEvery() time.Duration { return a.SyncHedgeAfter() * 2 / 3 }

// CommitEvery is the beat to which a leader proposes agents' batches, or 0 for at once. Those of one beat share
// a write to every server's disk, which costs ten times what a change of status does.
func (a LoadAllowance) CommitEvery() time.Duration { return time.Duration(a) / 160 }

// PollEvery is how often a server asks its peers about the agents that it does not hear. After its start that is all of them.
func (a LoadAllowance) PollEvery() time.Duration { return 500*time.Millisecond + time.Duration(a)/4 }

// DigestStretch is how many times as long as in a small cluster an agent waits between two digests.
func (a LoadAllowance) DigestStretch() uint32 { return uint32(1 + time.Duration(a)/time.Second) }

// MaxDigestStretch is the most that an agent takes from a server.
const MaxDigestStretch = 10

// A change of the cluster's status goes to BroadcastTo links every BroadcastEvery.
// A link that speaks before its turn gets it with its acknowledgement.
const (
	BroadcastTo    = 50
	BroadcastEvery = 50 * time.Millisecond
)

// A server that has just started is dialled by every agent at once. It lets AdmitAtOnce of them at a time
// do their handshake and send their leases, each for up to AdmissionTurn.
const (
	AdmitAtOnce   = 8
	AdmissionTurn = 100 * time.Millisecond
)

// MembersPause is the rest after a look at gossip's members, so that in a large pool one look covers many changes.
func MembersPause(members int) time.Duration { return time.Duration(members) * 50 * time.Microsecond }
