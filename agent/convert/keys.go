package convert

import (
	"cmp"
	"strings"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

const defaultLockDelay = 15 * time.Second

// KeyName drops leading slashes, as Consul's routes and client do.
func KeyName(given string) string { return strings.TrimLeft(given, "/") }

// Key renders a key.
func Key(k *pb.Key) api.KVPair {
	return api.KVPair{
		Key: k.Name, Value: k.Value, Flags: k.Flags, Session: k.Session,
		LockIndex: k.LockIndex, CreateIndex: k.CreateIndex, ModifyIndex: k.ModifyIndex,
	}
}

// NewSession returns a session to create, with the defaults filled in. The servers check the rest.
func NewSession(given *api.Session, id, ownNode string) (*pb.Session, error) {
	session := &pb.Session{
		Id: id, Name: given.Name, Node: cmp.Or(given.Node, ownNode), Checks: given.Checks, NodeChecks: given.NodeChecks,
		TtlText: given.TTL, LockDelay: int64(defaultLockDelay), DeletesKeys: given.Behavior == api.BehaviorDelete,
	}
	if given.Behavior != "" && given.Behavior != api.BehaviorRelease && !session.DeletesKeys {
		return nil, errkind.Invalidf(`Invalid Behavior setting %.40q: use "release" or "delete"`, given.Behavior)
	}
	if given.LockDelay != nil {
		session.LockDelay = int64(*given.LockDelay)
	}
	if wantsNone := given.Checks != nil && len(given.Checks) == 0; given.NodeChecks == nil && !wantsNone {
		session.NodeChecks = []string{catalog.SerfCheckID}
	}
	for _, check := range given.ServiceChecks {
		session.ServiceChecks = append(session.ServiceChecks, check.ID)
	}
	var ttl api.Duration
	if err := ttl.UnmarshalText([]byte(given.TTL)); err != nil {
		return nil, errkind.Invalidf("TTL: %v", err)
	}
	session.Ttl = int64(ttl)
	return session, Scope(given.Namespace, given.Partition, "")
}

// Session renders a session.
func Session(s *pb.Session) api.Session {
	shown := api.Session{
		ID: s.Id, Name: s.Name, Node: s.Node, LockDelay: new(api.LockDelay(s.LockDelay)), Behavior: api.BehaviorRelease, TTL: s.TtlText,
		Checks: s.Checks, NodeChecks: List(s.NodeChecks), CreateIndex: s.CreateIndex, ModifyIndex: s.CreateIndex,
	}
	if s.DeletesKeys {
		shown.Behavior = api.BehaviorDelete
	}
	for _, id := range s.ServiceChecks {
		shown.ServiceChecks = append(shown.ServiceChecks, api.SessionCheck{ID: id})
	}
	return shown
}
