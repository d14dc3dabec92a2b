package acl

import (
	"regexp"

	"github.com/muster-registry/muster/internal/errkind"
)

var identityPattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]{0,254}[A-Za-z0-9])?$`)

// ValidIdentity refuses a name of a service or a node that could not stand in a rule as it is.
func ValidIdentity(name string) error {
	if !identityPattern.MatchString(name) {
		return errkind.Invalidf("the name %.64q must be up to 256 letters, digits, dots, dashes or underscores, and start and end with a letter or a digit", name)
	}
	return nil
}

// ValidTemplated refuses an unknown template, and a name that does not fit it.
func ValidTemplated(template, name string) error {
	found, known := FindTemplate(template)
	switch {
	case !known:
		return errkind.Invalidf("there is no templated policy %.64q; `muster acl templated-policy list` names them", template)
	case found.TakesName() && name == "":
		return errkind.Invalidf("the templated policy %s needs the variable Name", template)
	case found.TakesName():
		return ValidIdentity(name)
	case name != "":
		return errkind.Invalidf("the templated policy %s takes no variables", template)
	}
	return nil
}
