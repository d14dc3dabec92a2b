package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/jwttest"
)

func startWithACLs(t *testing.T) {
	node := agenttest.Start(t, agenttest.Options{Clients: 1, ACL: true}).Clients[0]
	t.Setenv("CONSUL_HTTP_ADDR", node.URL)
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", "")
	t.Setenv("CONSUL_HTTP_TOKEN", agenttest.ManagementToken)
}

func TestLoginCommands(t *testing.T) {
	startWithACLs(t)
	issuer := jwttest.New(t)
	settings := fmt.Sprintf(`{"JWTValidationPubKeys": [%q], "JWTSupportedAlgs": ["ES256"], "ClaimMappings": {"sub": "name"}, "OIDCScopes": null}`, issuer.PublicKey())
	printed[api.ACLAuthMethod](t, "acl auth-method create -type=jwt -name=ci -config=@"+writeTempFile(t, "ci.json", "\ufeff"+settings))
	if got := printed[api.ACLAuthMethod](t, "acl auth-method update -name=ci -max-token-ttl=1h"); got.Config.ClaimMappings["sub"] != "name" {
		t.Errorf("the update left %+v", got.Config)
	}
	rule := printed[api.ACLBindingRule](t, "acl binding-rule create -method=ci -bind-name=wrong")
	printed[api.ACLBindingRule](t, "acl binding-rule update -bind-type=templated-policy -bind-name=builtin/service -bind-vars=name=${value.name} -id="+rule.ID[:8])
	expectOutput(t, rule.ID+":\n   AuthMethod:   ci\n   Description:  \n   BindType:     templated-policy\n   BindName:     builtin/service\n"+
		"   BindVars:     name=${value.name}\n   Selector:     \n", "acl", "binding-rule", "list", "-method=ci")

	sink := filepath.Join(t.TempDir(), "token")
	login := func(signer *jwttest.Issuer, sink string) []string {
		bearer := signer.Sign(fmt.Sprintf(`{"sub": "web", "iat": %d}`, time.Now().Unix()))
		return []string{"login", "-method=ci", "-meta=job=7", "-token-sink-file=" + sink, "-bearer-token-file=" + writeTempFile(t, "jwt", bearer+"\r\n")}
	}
	expectFailure(t, 1, "not signed by any key", login(jwttest.New(t), sink)...)
	expectFailure(t, 1, "write the token", login(issuer, filepath.Join(sink, "no", "such"))...)
	expectOutput(t, "", login(issuer, sink)...)
	own := printed[api.ACLToken](t, "acl token read -self -token-file="+sink)
	if own.AuthMethod != "ci" || own.ExpirationTime.Sub(own.CreateTime) != time.Hour || !strings.HasSuffix(own.Description, `{"job":"7"}`) {
		t.Errorf("the token is %+v", own)
	}
	expectOutput(t, "Registered service: web\n", "services", "register", "-name=web", "-token-file="+sink)
	expectFailure(t, 1, "Permission denied", "services", "register", "-name=db", "-token-file="+sink)
	expectOutput(t, "", "logout", "-token-file="+sink)
	expectFailure(t, 1, "ACL not found", "services", "register", "-name=web", "-token-file="+sink)
	if tokens := printed[[]api.ACLToken](t, "acl token list"); len(tokens) != 2 {
		t.Errorf("a login has left its token: %+v", tokens)
	}

	expectFailure(t, 1, "the one type is", "acl", "auth-method", "create", "-type=kubernetes", "-name=k8s", "-config={}")
	expectFailure(t, 1, "JWKSURL", "acl", "auth-method", "update", "-name=ci", `-config={"JWKSUR": "x"}`)
	expectOutput(t, "Auth method \"ci\" deleted successfully\n", "acl", "auth-method", "delete", "-name=ci")
	expectOutput(t, "", "acl", "binding-rule", "list")
}

func TestATokensRulesAreShownAndMadeIntoAPolicy(t *testing.T) {
	startWithACLs(t)
	printed[api.ACLPolicy](t, "acl policy create -name=guarded", `-rules=service "db" { policy = "deny" } service "web" { policy = "read" }`)
	printed[api.ACLPolicy](t, "acl policy create -name=elsewhere -valid-datacenter=dc2", `-rules=acl = "write"`)
	printed[api.ACLRole](t, "acl role create -name=staff -policy-name=guarded -templated-policy=builtin/node -var=name:app-1")
	file := writeTempFile(t, "templates.hcl", `TemplatedPolicy "builtin/service" { Name = "web" }`)
	token := printed[api.ACLToken](t, "acl token create -role-name=staff -policy-name=elsewhere -templated-policy-file="+file)

	stdout, _, _ := runMuster(t, "acl", "token", "read", "-expanded", "-id="+token.AccessorID)
	for _, words := range []string{"Role staff:", "Policy elsewhere, in dc2:", "Policy guarded:", `node "app-1" { policy = "write" }`, "the default policy is deny"} {
		if !strings.Contains(stdout, words) {
			t.Errorf("%q is not in:\n%s", words, stdout)
		}
	}
	const want = `node "app-1" { policy = "write" }
node_prefix "" { policy = "read" }
service "db" { policy = "deny" }
service "web" { policy = "write" }
service "web-sidecar-proxy" { policy = "write" }
service_prefix "" { policy = "read" }
`
	if got := printed[api.ACLPolicy](t, "acl policy create -name=merged -token-secret -from-token="+token.SecretID); got.Rules != want {
		t.Errorf("got:\n%s", got.Rules)
	}
	expectFailure(t, 1, "needs the variable Name", "acl", "token", "create", "-templated-policy=builtin/node")
	expectFailure(t, 1, "letters, digits", "acl", "templated-policy", "preview", "-name=builtin/node", `-var=name:a" {`)
}
