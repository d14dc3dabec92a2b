package httpapi

import (
	"cmp"
	"errors"
	"strings"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

var errNoRecord = errors.New("the server made the change but did not return the record")

func (c *call) writeACL(write *pb.ACLWrite) (*pb.ACLRecords, error) {
	reply, err := c.Servers.Write(c.ctx, &pb.WriteRequest{Token: c.token(), Write: &pb.WriteRequest_Acl{Acl: write}})
	if err != nil {
		return nil, err
	}
	// The link will announce the change too, but maybe not before this caller's next request.
	c.Tokens.Invalidate()
	return reply.Records, nil
}

// adoptID gives a record that is being updated the ID in the path.
func (c *call) adoptID(field string, id *string) error {
	if c.subject != "" && *id != "" && !strings.EqualFold(*id, c.subject) {
		return errkind.Invalidf("%s differs from the one in the path; leave it out", field)
	}
	*id = cmp.Or(c.subject, *id)
	return nil
}

func (c *call) bootstrap() error {
	body, err := decodeOptional[api.ACLBootstrapRequest](c)
	if err != nil {
		return err
	}
	change := tokenChange(&pb.Token{SecretId: body.BootstrapSecret})
	change.Bootstrap = &pb.Bootstrap{}
	return c.writeToken(&pb.ACLWrite{Change: change})
}

func (c *call) putToken() error {
	body, err := decode[api.ACLToken](c)
	if err != nil {
		return err
	}
	if err := c.adoptID("AccessorID", &body.AccessorID); err != nil {
		return err
	}
	token, err := convert.Token(body)
	if err != nil {
		return err
	}
	return c.writeToken(&pb.ACLWrite{Change: tokenChange(token), Update: c.subject != "", ExpirationTtl: int64(body.ExpirationTTL)})
}

func (c *call) cloneToken() error {
	body, err := decodeOptional[api.ACLToken](c)
	if err != nil {
		return err
	}
	return c.writeToken(&pb.ACLWrite{Change: tokenChange(&pb.Token{Description: body.Description}), Clone: c.subject})
}

func tokenChange(token *pb.Token) *pb.ACLChange {
	return &pb.ACLChange{Change: &pb.ACLChange_Token{Token: token}}
}

func (c *call) writeToken(write *pb.ACLWrite) error {
	records, err := c.writeACL(write)
	if errors.Is(err, errkind.ErrNotFound) {
		return errNoToken
	}
	if err != nil {
		return err
	}
	return replyFirst(c, records.GetTokens(), c.render.Token, errNoRecord)
}

func (c *call) putPolicy() error {
	body, err := decode[api.ACLPolicy](c)
	if err != nil {
		return err
	}
	idErr := c.adoptID("ID", &body.ID)
	policy, err := convert.Policy(body)
	if err := cmp.Or(idErr, err); err != nil {
		return err
	}
	records, err := c.writeACL(&pb.ACLWrite{Change: &pb.ACLChange{Change: &pb.ACLChange_Policy{Policy: policy}}, Update: c.subject != ""})
	if err != nil {
		return err
	}
	return replyFirst(c, records.GetPolicies(), c.render.Policy, errNoRecord)
}

func (c *call) putRole() error {
	body, err := decode[api.ACLRole](c)
	if err != nil {
		return err
	}
	idErr := c.adoptID("ID", &body.ID)
	role, err := convert.Role(body)
	if err := cmp.Or(idErr, err); err != nil {
		return err
	}
	records, err := c.writeACL(&pb.ACLWrite{Change: &pb.ACLChange{Change: &pb.ACLChange_Role{Role: role}}, Update: c.subject != ""})
	if err != nil {
		return err
	}
	return replyFirst(c, records.GetRoles(), c.render.Role, errNoRecord)
}

func (c *call) deleteToken() error {
	err := c.deleteACL(&pb.ACLChange{Change: &pb.ACLChange_DeleteToken{DeleteToken: c.subject}})
	if errors.Is(err, errkind.ErrNotFound) {
		return errNoToken
	}
	return err
}

func (c *call) deletePolicy() error {
	return c.deleteACL(&pb.ACLChange{Change: &pb.ACLChange_DeletePolicy{DeletePolicy: c.subject}})
}

func (c *call) deleteRole() error {
	return c.deleteACL(&pb.ACLChange{Change: &pb.ACLChange_DeleteRole{DeleteRole: c.subject}})
}

func (c *call) deleteACL(change *pb.ACLChange) error {
	if _, err := c.writeACL(&pb.ACLWrite{Change: change}); err != nil {
		return err
	}
	return c.reply(true)
}
