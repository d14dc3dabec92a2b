package pb

// AgentID names one agent under one node name: a hash of the name and of the secret in its data directory.
// It can be shown. Messages carry it in fields that are named holder.
type AgentID string

// AgentID is empty for an external node.
func (x *Node) AgentID() AgentID { return AgentID(x.GetHolder()) }

// AgentID is that of the agent that had the node.
func (x *Owner) AgentID() AgentID { return AgentID(x.GetHolder()) }

// AgentID is that of the agent that sent the batch.
func (x *SyncCommand) AgentID() AgentID { return AgentID(x.GetHolder()) }

// AgentID is that of the agent whose leases these are.
func (x *LeaseReport) AgentID() AgentID { return AgentID(x.GetHolder()) }
