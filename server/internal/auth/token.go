package auth

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

func prepareToken(state *catalog.State, token *pb.Token, write *pb.ACLWrite) (replaces uint64, err error) {
	old := state.Token(cmp.Or(write.Clone, token.AccessorId))
	switch {
	case (write.Update || write.Clone != "") && (old == nil || expired(old)):
		return 0, fmt.Errorf("%w: no token has the accessor ID %.64q", errkind.ErrNotFound, cmp.Or(write.Clone, token.AccessorId))
	case write.Clone != "" && old.AuthMethod != "":
		return 0, errkind.Invalidf("a token that a login made cannot be cloned; log in again")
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
	case token.AuthMethod != "" && token.AuthMethod != old.AuthMethod:
		return errkind.Invalidf("a token's AuthMethod cannot be changed")
	case token.Local != old.Local:
		return errkind.Invalidf("a token's Local cannot be changed")
	case write.ExpirationTtl != 0 || token.ExpirationTime != 0 && token.ExpirationTime != old.ExpirationTime:
		return errkind.Invalidf("a token's expiry cannot be changed")
	}
	token.AccessorId, token.SecretId, token.CreateTime, token.ExpirationTime = old.AccessorId, old.SecretId, old.CreateTime, old.ExpirationTime
	token.AuthMethod = old.AuthMethod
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
