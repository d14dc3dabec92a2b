package login

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/muster-registry/muster/internal/document"
	"github.com/muster-registry/muster/internal/pb"
)

// Claims are those of a JWT that its auth method maps, under their mapped names. One that the JWT lacks is absent.
type Claims struct {
	Values map[string]string   `bexpr:"value"`
	Lists  map[string][]string `bexpr:"list"`
}

func mapClaims(config *pb.JWTConfig, payload []byte) (Claims, error) {
	root, err := document.ParseJSON(payload)
	if err != nil {
		return Claims{}, refused("has claims that cannot be read: %v", err)
	}
	claims := Claims{Values: map[string]string{}, Lists: map[string][]string{}}
	for claim, name := range config.ClaimMappings {
		switch value := findClaim(*root, claim); {
		case isScalar(value):
			claims.Values[name] = value.Text
		case value.Kind != document.Null:
			return Claims{}, refused("has %s as its claim %q, which is in ClaimMappings", value.Kind, claim)
		}
	}
	for claim, name := range config.ListClaimMappings {
		value := findClaim(*root, claim)
		elements := value.Children
		if value.Kind != document.List && value.Kind != document.Null {
			elements = []document.Node{value}
		}
		for _, element := range elements {
			if !isScalar(element) {
				return Claims{}, refused("has %s in its claim %q, which is in ListClaimMappings", element.Kind, claim)
			}
			claims.Lists[name] = append(claims.Lists[name], element.Text)
		}
	}
	return claims, nil
}

func isScalar(n document.Node) bool {
	return n.Kind == document.String || n.Kind == document.Number || n.Kind == document.Bool
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// findClaim takes a name or a JSON pointer. It gives null for what is not there.
func findClaim(n document.Node, claim string) document.Node {
	pointer, isPointer := strings.CutPrefix(claim, "/")
	if !isPointer {
		return child(n, claim)
	}
	for step := range strings.SplitSeq(pointer, "/") {
		n = child(n, pointerEscapes.Replace(step))
	}
	return n
}

// child takes the last of a repeated key, as the JWT standard asks.
func child(parent document.Node, key string) (found document.Node) {
	for i, n := range parent.Children {
		if parent.Kind == document.Object && n.Key == key || parent.Kind == document.List && strconv.Itoa(i) == key {
			found = n
		}
	}
	return found
}

var variablePattern = regexp.MustCompile(`\$\{\s*([^{}\s]*)\s*\}`)

// fill replaces each ${value.NAME} in a text. It returns the first variable that has no value, if there is one.
func (c Claims) fill(text string) (filled, missing string) {
	filled = variablePattern.ReplaceAllStringFunc(text, func(variable string) string {
		name, isValue := strings.CutPrefix(variablePattern.FindStringSubmatch(variable)[1], "value.")
		if value, found := c.Values[name]; found && isValue {
			return value
		}
		if missing == "" {
			missing = variable
		}
		return variable
	})
	return filled, missing
}

// Describe gives the description of a login's token.
func (c Claims) Describe(method *pb.AuthMethod) string {
	if method.TokenNameFormat == "" {
		return "token created via login" // tools that clean up tokens look for these words
	}
	description, _ := c.fill(strings.ReplaceAll(method.TokenNameFormat, "${auth_method}", method.Name))
	return description
}
