package main

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

// printed runs a command line that must succeed, and decodes its JSON.
func printed[T any](t *testing.T, line string, more ...string) (record T) {
	t.Helper()
	stdout, stderr, code := runMuster(t, append(strings.Fields(line+" -format=json"), more...)...)
	if err := json.Unmarshal([]byte(stdout), &record); code != 0 || err != nil {
		t.Fatalf("%s exited with %d, %q: %v", line, code, stderr, err)
	}
	return record
}

func TestACLCommands(t *testing.T) {
	server := agenttest.Start(t, agenttest.Options{Configure: func(c *config.Config) { c.ACL.Enabled = true }}).Servers[0]
	t.Setenv("CONSUL_HTTP_ADDR", server.URL)
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", "")
	t.Setenv("CONSUL_HTTP_TOKEN", agenttest.ManagementToken)
	printed[api.ACLToken](t, "acl bootstrap", writeTempFile(t, "secret", "\ufeff"+agenttest.ManagementToken+"\r\n"))
	expectFailure(t, 1, "reset index", "acl", "bootstrap")

	const rules = `service "web" { policy = "read" }`
	policy := printed[api.ACLPolicy](t, "acl policy create -name=readers -description=old", "-rules=@"+writeTempFile(t, "rules", rules))
	expectOutput(t, "ID:           "+policy.ID+"\nName:         readers\nDescription:  new\nDatacenters:  \nRules:\n"+rules+"\n",
		"acl", "policy", "update", "-id="+policy.ID[:12], "-description=new")
	if got := printed[api.ACLPolicy](t, "acl policy update -name=readers -no-merge"); got.Rules != "" || got.Name != "readers" {
		t.Errorf("-no-merge left %+v", got)
	}

	role := printed[api.ACLRole](t, "acl role create -name=staff -policy-name=readers -service-identity=web")
	printed[api.ACLRole](t, "acl role update -name=staff -service-identity=web:dc1,dc2 -node-identity=n1:dc1")
	expectOutput(t, "staff:\n   ID:           "+role.ID+"\n   Description:  \n   Policies:\n      "+policy.ID+" - readers\n"+
		"   Service Identities:\n      web (Datacenters: dc1, dc2)\n   Node Identities:\n      n1 (Datacenter: dc1)\n", "acl", "role", "list")

	token := printed[api.ACLToken](t, "acl token create -role-name=staff -service-identity=a -expires-ttl=1h -local -policy-id="+policy.ID[:12])
	got := printed[api.ACLToken](t, "acl token update -service-identity=b -append-policy-name=global-management -id="+token.AccessorID)
	if len(got.Policies) != 2 || len(got.Roles) != 1 || len(got.ServiceIdentities) != 1 || got.ServiceIdentities[0].ServiceName != "b" ||
		got.SecretID != token.SecretID || got.ExpirationTime.IsZero() {
		t.Errorf("the update gave %+v", got)
	}
	clone := printed[api.ACLToken](t, "acl token clone -accessor-id="+token.AccessorID)
	if self := printed[api.ACLToken](t, "acl token read -self -token="+clone.SecretID); self.AccessorID == token.AccessorID || len(self.Policies) != 2 {
		t.Errorf("the clone is %+v", self)
	}
	expectOutput(t, "ACL token \"default\" set successfully\n", "acl", "set-agent-token", "default", clone.SecretID)

	for line, words := range map[string]string{
		"acl policy read -id=":                          "give -id or -name",
		"acl policy delete -name=nope":                  `none is named "nope"`,
		"acl policy create -name=x -rules={":            "Rules",
		"acl policy create -name=x -datacenter=dc2":     "dc2",
		"acl token create":                              "give it a policy",
		"acl token create -node-identity=n1":            "NODE:DC",
		"acl token create -policy-id=":                  "0 IDs",
		"acl token delete -accessor-id=anonymous":       "anonymous",
		"acl set-agent-token " + clone.SecretID + " no": "give a type",
	} {
		expectFailure(t, 1, words, strings.Fields(line)...)
	}

	expectOutput(t, `Token "`+token.AccessorID+"\" deleted successfully\n", "acl", "token", "delete", "-id="+token.AccessorID)
	expectOutput(t, `Role "`+role.ID+"\" deleted successfully\n", "acl", "role", "delete", "-name=staff")
	expectOutput(t, `Policy "`+policy.ID+"\" deleted successfully\n", "acl", "policy", "delete", "-name=readers")
	if tokens, policies := printed[[]api.ACLToken](t, "acl token list"), printed[[]api.ACLPolicy](t, "acl policy list"); len(tokens) != 3 || len(policies) != 2 {
		t.Errorf("%d tokens and %d policies are left, want 3 and 2", len(tokens), len(policies))
	}
}

func TestKeyringCommand(t *testing.T) {
	raw := []byte("0123456789abcdef")
	old, next := base64.StdEncoding.EncodeToString(raw), base64.StdEncoding.EncodeToString(make([]byte, 16))
	t.Setenv("CONSUL_HTTP_ADDR", agenttest.Start(t, agenttest.Options{Configure: func(c *config.Config) { c.Gossip.Key = raw }}).Servers[0].URL)
	expectFailure(t, 1, "give one of", "keyring", "-list", "-use="+next)
	expectFailure(t, 1, "base64", "keyring", "-install=short")
	expectOutput(t, "==> Installed the gossip key\n", "keyring", "-install="+next)
	expectOutput(t, "dc1 (LAN):\n  "+old+" [1/1]\n", "keyring", "-list-primary")
	expectOutput(t, "==> Switched to the gossip key\n", "keyring", "-use="+next)
	expectOutput(t, "==> Removed the gossip key\n", "keyring", "-remove="+old)
	expectOutput(t, "dc1 (LAN):\n  "+next+" [1/1]\n", "keyring", "-list")
}
