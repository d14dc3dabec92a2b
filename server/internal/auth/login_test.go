package auth

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/jwttest"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/internal/login"
)

// logins is an Admin with the auth method "ci", whose tokens last an hour.
type logins struct {
	*Admin
	t      *testing.T
	issuer *jwttest.Issuer
}

func newLogins(t *testing.T) logins {
	a, _ := newAdmin(t)
	a.Verifier = login.NewVerifier(a.Logger)
	l := logins{a, t, jwttest.New(t)}
	_, err := a.Write("root", &pb.ACLWrite{Change: &pb.ACLChange{Change: &pb.ACLChange_AuthMethod{AuthMethod: &pb.AuthMethod{
		Name: "ci", MaxTokenTtl: int64(time.Hour), Jwt: &pb.JWTConfig{
			PublicKeys: []string{l.issuer.PublicKey()}, Algorithms: []string{jwttest.Algorithm},
			ClaimMappings: map[string]string{"sub": "name", "team": "team"}, ListClaimMappings: map[string]string{"groups": "groups"},
		},
	}}}})
	must(t, err)
	return l
}

func (l logins) bind(rule *pb.BindingRule) error {
	rule.AuthMethod = "CI"
	_, err := l.Write("root", &pb.ACLWrite{Change: &pb.ACLChange{Change: &pb.ACLChange_BindingRule{BindingRule: rule}}})
	return err
}

func (l logins) logIn(claims string) (*pb.Token, error) {
	bearer := l.issuer.Sign(fmt.Sprintf(`{"iat": %d, %s}`, time.Now().Unix(), claims))
	records, err := l.Login(l.t.Context(), &pb.Login{AuthMethod: "ci", BearerToken: bearer})
	if err != nil {
		return nil, err
	}
	return records.Tokens[0], nil
}

func (l logins) mayWrite(token *pb.Token, resource acl.Resource, name string) bool {
	_, err := l.Auth.Require(l.Catalog.State(), token.SecretId, resource, name, acl.Write)
	return err == nil
}

func TestBindingRulesGrantWhatTheClaimsName(t *testing.T) {
	l := newLogins(t)
	_, err := l.Write("root", putPolicy(&pb.Policy{Name: "operators", Rules: `operator = "write"`}))
	must(t, err)
	_, err = l.Write("root", putRole(&pb.Role{Name: "team-red", Grants: &pb.Grants{Services: []*pb.Identity{{Name: "red"}}}}))
	must(t, err)
	for _, rule := range []*pb.BindingRule{
		{Selector: "services in list.groups", BindType: pb.BindType_BIND_SERVICE, BindName: "${value.name}"},
		{Selector: "nodes in list.groups", BindType: pb.BindType_BIND_NODE, BindName: "${value.name}"},
		{Selector: "value.name == boss", BindType: pb.BindType_BIND_POLICY, BindName: "operators"},
		{Selector: "value.name == api", BindType: pb.BindType_BIND_TEMPLATED_POLICY, BindName: acl.ServiceTemplate, TemplateNameVariable: "${value.name}-v2"},
		{BindType: pb.BindType_BIND_ROLE, BindName: "team-${value.team}"},
	} {
		must(t, l.bind(rule))
	}
	for claims, want := range map[string]string{
		`"sub": "Web", "groups": ["services"]`:               "web",
		`"sub": "web", "groups": ["nodes"]`:                  "node",
		`"sub": "boss", "team": "red"`:                       "red operator",
		`"sub": "api", "team": "blue"`:                       "api-v2",
		`"sub": "web", "team": "blue"`:                       "refused",
		`"groups": ["services"]`:                             "refused",
		`"sub": "a\" { policy = \"write", "groups": "nodes"`: "refused",
	} {
		var got []string
		token, err := l.logIn(claims)
		if errors.Is(err, acl.ErrPermissionDenied) {
			got = append(got, "refused")
		} else {
			must(t, err)
			for _, service := range []string{"web", "red", "api", "api-v2"} {
				if l.mayWrite(token, acl.Service, service) {
					got = append(got, service)
				}
			}
			if l.mayWrite(token, acl.Node, "web") {
				got = append(got, "node")
			}
			if l.mayWrite(token, acl.Operator, "") {
				got = append(got, "operator")
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s may write %v, want %s", claims, got, want)
		}
	}
}

func TestABindingRuleThatCouldNotWorkIsRefused(t *testing.T) {
	l := newLogins(t)
	for words, rule := range map[string]*pb.BindingRule{
		"Selector":        {Selector: "name == web", BindType: pb.BindType_BIND_SERVICE, BindName: "web"},
		"ClaimMappings":   {BindType: pb.BindType_BIND_SERVICE, BindName: "${value.typo}"},
		"BindType must":   {BindName: "web"},
		"letters, digits": {BindType: pb.BindType_BIND_NODE, BindName: "a b"},
		"needs the var":   {BindType: pb.BindType_BIND_TEMPLATED_POLICY, BindName: acl.NodeTemplate},
		"BindVars needs":  {BindType: pb.BindType_BIND_ROLE, BindName: "a", TemplateNameVariable: "b"},
	} {
		if err := l.bind(rule); !errors.Is(err, errkind.ErrInvalid) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func TestALoginsTokenEndsWithItsTimeItsLogoutOrItsMethod(t *testing.T) {
	for name, end := range map[string]func(logins, *pb.Token) error{
		"time": func(l logins, _ *pb.Token) error {
			time.Sleep(time.Hour + time.Second)
			return l.DeleteExpiredTokens(l.t.Context())
		},
		"logout": func(l logins, token *pb.Token) error { return l.Logout(token.SecretId) },
		"method": func(l logins, _ *pb.Token) error {
			_, err := l.Write("root", &pb.ACLWrite{Change: &pb.ACLChange{Change: &pb.ACLChange_DeleteAuthMethod{DeleteAuthMethod: "CI"}}})
			if rules := l.Catalog.State().Counts().BindingRules; rules > 0 {
				l.t.Errorf("%d binding rules outlast their method", rules)
			}
			return err
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := newLogins(t)
			must(t, l.bind(&pb.BindingRule{BindType: pb.BindType_BIND_SERVICE, BindName: "web"}))
			token, err := l.logIn(`"sub": "web"`)
			must(t, err)
			worked := l.mayWrite(token, acl.Service, "web")
			must(t, end(l, token))
			if kept := l.Catalog.State().Token(token.AccessorId); !worked || kept != nil || l.mayWrite(token, acl.Service, "web") {
				t.Errorf("%s: it worked before is %v, and the catalog still has %v", name, worked, kept)
			}
			if err := l.Logout("root"); !errors.Is(err, acl.ErrPermissionDenied) {
				t.Errorf("a token of no login logged out: %v", err)
			}
		})
	}
}
