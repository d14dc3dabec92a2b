package pb

import "strings"

// Word is the status as the HTTP API spells it, or "" if it is unset.
func (s Status) Word() string {
	switch s {
	case Status_PASSING:
		return "passing"
	case Status_WARNING:
		return "warning"
	case Status_CRITICAL:
		return "critical"
	default:
		return ""
	}
}

// ParseStatus is the inverse of Word. It gives STATUS_UNSET for any other text.
func ParseStatus(word string) Status {
	for status := Status_PASSING; status <= Status_CRITICAL; status++ {
		if status.Word() == word {
			return status
		}
	}
	return Status_STATUS_UNSET
}

// Word is the type as the HTTP API spells it, or "" if it is unset.
func (t CheckType) Word() string {
	if t == CheckType_CHECK_TYPE_UNSET {
		return ""
	}
	return strings.ToLower(t.String())
}
