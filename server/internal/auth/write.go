package auth

import (
	"cmp"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	// The bounds of a token's life, as in Consul.
	minTokenLife, maxTokenLife = time.Minute, 24 * time.Hour
	maxDescriptionBytes        = 4096
	// maxGrants bounds each list of policies, roles, identities or datacenters.
	maxGrants = 256
)

var (
	aclNamePattern      = regexp.MustCompile(`^[A-Za-z0-9_-][A-Za-z0-9_/-]{0,255}$`)
	identityNamePattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]{0,254}[A-Za-z0-9])?$`)
)

// Admin changes tokens, policies and roles. Only a leader may use it.
type Admin struct {
	Auth    *Authenticator
	Catalog *catalog.Current
	Propose func(*pb.Command) error
	// Dir is the data directory, in which an operator may allow another bootstrap.
	Dir    string
	Logger *slog.Logger
}

// Write returns the record that a put stored.
func (a *Admin) Write(secret string, write *pb.ACLWrite) (*pb.ACLRecords, error) {
	state := a.Catalog.State()
	if !a.Auth.Enabled() {
		return nil, acl.ErrDisabled
	}
	if write.Change.GetBootstrap() != nil {
		return a.bootstrap(state, write.Change.GetToken().GetSecretId())
	}
	who, err := a.Auth.Require(state, secret, acl.ACL, "", acl.Write)
	if err != nil {
		return nil, err
	}

	switch c := write.GetChange().GetChange().(type) {
	case *pb.ACLChange_Token:
		write.Change.Replaces, err = prepareToken(state, c.Token, write)
	case *pb.ACLChange_Policy:
		write.Change.Replaces, err = preparePolicy(state, c.Policy, write.Update)
	case *pb.ACLChange_Role:
		write.Change.Replaces, err = prepareRole(state, c.Role, write.Update)
	case *pb.ACLChange_DeleteToken:
		c.DeleteToken = cmp.Or(state.Token(c.DeleteToken).GetAccessorId(), catalog.Fold(c.DeleteToken))
		if c.DeleteToken == acl.AnonymousAccessorID || c.DeleteToken == who.Accessor() {
			err = errkind.Invalidf("neither the anonymous token nor the one that makes the request can be deleted")
		}
	case *pb.ACLChange_DeletePolicy:
		c.DeletePolicy = catalog.Fold(c.DeletePolicy)
		if acl.IsBuiltIn(c.DeletePolicy) {
			err = errkind.Invalidf("a built-in policy cannot be deleted")
		}
	case *pb.ACLChange_DeleteRole:
		c.DeleteRole = catalog.Fold(c.DeleteRole)
	default:
		err = errkind.Invalidf("this server does not know that kind of ACL change")
	}
	if err != nil {
		return nil, err
	}
	return a.commit(write.Change)
}

func (a *Admin) commit(change *pb.ACLChange) (*pb.ACLRecords, error) {
	if err := a.Propose(&pb.Command{Change: &pb.Command_Acl{Acl: change}}); err != nil {
		return nil, err
	}
	switch state := a.Catalog.State(); c := change.Change.(type) {
	case *pb.ACLChange_Token:
		return findACL(state, pb.ACLKind_TOKENS, &pb.Reference{Id: c.Token.AccessorId}), nil
	case *pb.ACLChange_Policy:
		return findACL(state, pb.ACLKind_POLICIES, &pb.Reference{Id: c.Policy.Id}), nil
	case *pb.ACLChange_Role:
		return findACL(state, pb.ACLKind_ROLES, &pb.Reference{Id: c.Role.Id}), nil
	default:
		return &pb.ACLRecords{Index: state.ACLIndex}, nil
	}
}

// preparePolicy, like prepareRole and prepareToken, completes and checks a record, and returns the modify index of the one that it replaces.
func preparePolicy(state *catalog.State, policy *pb.Policy, update bool) (uint64, error) {
	old := state.Policy(&pb.Reference{Id: policy.Id})
	if err := prepareNamed("policy", &policy.Id, policy.Name, policy.Description, update, old != nil); err != nil {
		return 0, err
	}
	if acl.IsBuiltIn(policy.Id) && (policy.Rules != old.Rules || len(policy.Datacenters) > 0) {
		return 0, errkind.Invalidf("the built-in policy %s can only be renamed", old.Name)
	}
	if !acl.IsBuiltIn(policy.Id) && strings.HasPrefix(catalog.Fold(policy.Name), "builtin/") {
		return 0, errkind.Invalidf(`names that start with "builtin/" are reserved`)
	}
	if len(policy.Datacenters) > maxGrants {
		return 0, errkind.Invalidf("Datacenters has %d entries; the limit is %d", len(policy.Datacenters), maxGrants)
	}
	if _, err := acl.Parse(policy.Rules); err != nil {
		return 0, errkind.Invalidf("Rules: %w", err)
	}
	return old.GetModifyIndex(), nil
}

func prepareRole(state *catalog.State, role *pb.Role, update bool) (uint64, error) {
	old := state.Role(&pb.Reference{Id: role.Id})
	if err := prepareNamed("role", &role.Id, role.Name, role.Description, update, old != nil); err != nil {
		return 0, err
	}
	return old.GetModifyIndex(), prepareGrants(state, role.Grants)
}

func prepareNamed(kind string, id *string, name, description string, update, exists bool) error {
	switch {
	case update && !exists:
		return fmt.Errorf("%w: no %s has the ID %.64q", errkind.ErrNotFound, kind, *id)
	case !update && *id != "":
		return errkind.Invalidf("a new %s cannot be given an ID", kind)
	case !aclNamePattern.MatchString(name):
		return errkind.Invalidf("a %s's Name must be 1 to 256 letters, digits, dashes, underscores or slashes, and not start with a slash", kind)
	case !update:
		*id = uuid.NewString()
	}
	*id = catalog.Fold(*id)
	return validDescription(description)
}

func validDescription(description string) error {
	if len(description) > maxDescriptionBytes {
		return errkind.Invalidf("Description is %d bytes long; the limit is %d", len(description), maxDescriptionBytes)
	}
	return nil
}

func prepareToken(state *catalog.State, token *pb.Token, write *pb.ACLWrite) (replaces uint64, err error) {
	old := state.Token(cmp.Or(write.Clone, token.AccessorId))
	switch {
	case (write.Update || write.Clone != "") && (old == nil || expired(old)):
		return 0, fmt.Errorf("%w: no token has the accessor ID %.64q", errkind.ErrNotFound, cmp.Or(write.Clone, token.AccessorId))
	case write.Clone != "":
		token.Description, token.Local, token.ExpirationTime = cmp.Or(token.Description, old.Description), old.Local, old.ExpirationTime
		token.Grants, token.Roles = proto.CloneOf(old.Grants), named(old.Roles, state.Role)
		nameGrants(state, token.Grants)
		token.AccessorId, token.SecretId, token.CreateTime = uuid.NewString(), uuid.NewString(), time.Now().UnixNano()
	case write.Update:
		replaces, err = old.ModifyIndex, keepFixedFields(token, old, write)
	default:
		err = setTokenIDs(state, token)
		if err == nil {
			err = setExpiry(token, time.Duration(write.ExpirationTtl))
		}
	}
	if err != nil {
		return 0, err
	}
	token.Roles, err = resolve("role", token.Roles, state.Role)
	if err != nil {
		return 0, err
	}
	if err := validDescription(token.Description); err != nil {
		return 0, err
	}
	return replaces, prepareGrants(state, token.Grants)
}

func keepFixedFields(token, old *pb.Token, write *pb.ACLWrite) error {
	switch {
	case token.SecretId != "" && token.SecretId != old.SecretId:
		return errkind.Invalidf("a token's SecretID cannot be changed")
	case token.Local != old.Local:
		return errkind.Invalidf("a token's Local cannot be changed")
	case write.ExpirationTtl != 0 || token.ExpirationTime != 0 && token.ExpirationTime != old.ExpirationTime:
		return errkind.Invalidf("a token's expiry cannot be changed")
	}
	token.AccessorId, token.SecretId, token.CreateTime, token.ExpirationTime = old.AccessorId, old.SecretId, old.CreateTime, old.ExpirationTime
	return nil
}

func setTokenIDs(state *catalog.State, token *pb.Token) error {
	token.AccessorId, token.SecretId = cmp.Or(token.AccessorId, uuid.NewString()), cmp.Or(token.SecretId, uuid.NewString())
	token.CreateTime = time.Now().UnixNano()
	// An accessor is public, so it must never equal anyone's secret.
	taken := func(id string) bool {
		return cmp.Or(state.Token(id), state.TokenBySecret(id), state.TokenBySecret(strings.ToLower(id)), state.TokenBySecret(strings.ToUpper(id))) != nil
	}
	switch {
	case !catalog.IsUUID(catalog.Fold(token.AccessorId)) || !catalog.IsUUID(catalog.Fold(token.SecretId)):
		return errkind.Invalidf("AccessorID and SecretID must be UUIDs")
	case strings.EqualFold(token.AccessorId, token.SecretId) || taken(token.AccessorId) || taken(token.SecretId):
		return errkind.Invalidf("AccessorID or SecretID is already in use")
	}
	return nil
}

func setExpiry(token *pb.Token, ttl time.Duration) error {
	switch {
	case ttl != 0 && token.ExpirationTime != 0:
		return errkind.Invalidf("give ExpirationTTL or ExpirationTime, not both")
	case ttl == 0 && token.ExpirationTime == 0:
		return nil
	}
	life := cmp.Or(ttl, time.Duration(token.ExpirationTime-token.CreateTime))
	if life < minTokenLife || life > maxTokenLife {
		return errkind.Invalidf("a token must expire after %v at the earliest and %v at the latest, not %v", minTokenLife, maxTokenLife, life.Round(time.Second))
	}
	token.ExpirationTime = token.CreateTime + int64(life)
	return nil
}

func prepareGrants(state *catalog.State, grants *pb.Grants) (err error) {
	if grants == nil {
		return nil
	}
	if len(grants.Services) > maxGrants || len(grants.Nodes) > maxGrants {
		return errkind.Invalidf("there may be at most %d service identities and as many node identities", maxGrants)
	}
	for _, identity := range slices.Concat(grants.Services, grants.Nodes) {
		if !identityNamePattern.MatchString(identity.Name) || len(identity.Datacenters) > maxGrants {
			return errkind.Invalidf("identity %.64q must be named by up to 256 letters, digits, dots, dashes or underscores, and list at most %d datacenters", identity.Name, maxGrants)
		}
	}
	for _, identity := range grants.Nodes {
		if len(identity.Datacenters) != 1 || identity.Datacenters[0] == "" {
			return errkind.Invalidf("node identity %q needs a Datacenter", identity.Name)
		}
	}
	grants.Policies, err = resolve("policy", grants.Policies, state.Policy)
	return err
}

// resolve turns references by ID or name into ones by ID, each once.
func resolve[R referable](kind string, refs []*pb.Reference, find func(*pb.Reference) R) (byID []*pb.Reference, err error) {
	if len(refs) > maxGrants {
		return nil, errkind.Invalidf("%d references to a %s are too many; the limit is %d", len(refs), kind, maxGrants)
	}
	for _, ref := range refs {
		id := find(ref).GetId()
		if id == "" {
			return nil, errkind.Invalidf("there is no %s %.64q", kind, cmp.Or(ref.Id, ref.Name))
		}
		if !slices.ContainsFunc(byID, func(other *pb.Reference) bool { return other.Id == id }) {
			byID = append(byID, &pb.Reference{Id: id})
		}
	}
	return byID, nil
}
