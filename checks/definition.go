package checks

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/muster-registry/muster/internal/pb"
)

// The same values as Consul's, so that definitions keep their meaning.
const (
	minInterval          = time.Second
	defaultTimeout       = 10 * time.Second
	defaultScriptTimeout = 30 * time.Second
)

// Interval returns the time between a probe's runs, which is at least a second.
func Interval(def *pb.CheckDefinition) time.Duration {
	return max(time.Duration(def.GetInterval()), minInterval)
}

// Timeout returns how long one run of a probe may take.
func Timeout(def *pb.CheckDefinition) time.Duration {
	switch {
	case def.GetTimeout() > 0:
		return time.Duration(def.GetTimeout())
	case def.GetType() == pb.CheckType_SCRIPT:
		return defaultScriptTimeout
	default:
		return defaultTimeout
	}
}

// SameTarget reports whether two definitions look at the same thing, so that a result of one holds for the other.
func SameTarget(a, b *pb.CheckDefinition) bool {
	return a.GetType() == b.GetType() && a.GetTarget() == b.GetTarget() && slices.Equal(a.GetArgs(), b.GetArgs()) &&
		a.GetAliasNode() == b.GetAliasNode() && a.GetAliasService() == b.GetAliasService() &&
		a.GetTlsServerName() == b.GetTlsServerName() && slices.Equal(hostHeader(a), hostHeader(b))
}

// hostHeader picks what answers behind a shared address. Other headers, such as a rotated secret, do not.
func hostHeader(def *pb.CheckDefinition) []string {
	for name, values := range def.GetHeader() {
		if strings.EqualFold(name, "Host") {
			return values.GetValues()
		}
	}
	return nil
}

// Validate refuses a probe that could never work. It touches neither network
// nor disk, and accepts every check that is not a probe.
func Validate(def *pb.CheckDefinition) error {
	var err error
	switch def.GetType() {
	case pb.CheckType_HTTP:
		err = validateHTTP(def)
	case pb.CheckType_TCP, pb.CheckType_UDP:
		err = validateAddress(def.GetType(), def.GetTarget())
	case pb.CheckType_GRPC:
		address, _ := splitGRPCTarget(def.GetTarget())
		err = validateAddress(def.GetType(), address)
	case pb.CheckType_SCRIPT:
		if len(def.GetArgs()) == 0 || def.GetArgs()[0] == "" {
			err = errors.New("the first of Args must name a command")
		}
	default:
		return nil
	}
	if err != nil {
		return err
	}
	if warning, critical := def.GetFailuresBeforeWarning(), def.GetFailuresBeforeCritical(); warning > max(critical, 1) {
		return fmt.Errorf("FailuresBeforeWarning (%d) is above FailuresBeforeCritical (%d); raise the second or lower the first", warning, critical)
	}
	return nil
}

// validateHTTP quotes neither the URL nor a header's value: both may hold secrets.
func validateHTTP(def *pb.CheckDefinition) error {
	target, err := url.Parse(def.GetTarget())
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return errors.New("HTTP is not a valid URL; give one such as http://localhost:8080/health")
	}
	if port := target.Port(); port != "" && !validPort(port) {
		return errors.New("the port in HTTP is not from 1 to 65535")
	}
	// Methods and header names share one grammar.
	if method := def.GetMethod(); method != "" && !httpguts.ValidHeaderFieldName(method) {
		return fmt.Errorf("%.40q is not a valid Method; give one word, such as GET", method)
	}
	for _, name := range slices.Sorted(maps.Keys(def.GetHeader())) {
		if !httpguts.ValidHeaderFieldName(name) {
			name, _, _ = strings.Cut(name, ":") // in case a whole header line was pasted
			return fmt.Errorf("the Header name that starts with %.40q is not valid; it may hold no space or colon", name)
		}
		for _, value := range def.GetHeader()[name].GetValues() {
			if !httpguts.ValidHeaderFieldValue(value) {
				return fmt.Errorf("the value of Header %.40q holds a line break or a control character; remove it", name)
			}
		}
	}
	return nil
}

func validateAddress(kind pb.CheckType, address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil || strings.ContainsAny(host, "/@ \t\r\n") || !validPort(port) && !isServiceName(port) {
		return fmt.Errorf("%s is not a valid address; give a host and a port from 1 to 65535, such as localhost:8080 or [::1]:8080", kind)
	}
	return nil
}

func validPort(port string) bool {
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0
}

// isServiceName reports whether port has the form of a name in /etc/services, such as "ssh".
func isServiceName(port string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyz"
	port = strings.ToLower(port)
	return strings.ContainsAny(port, letters) && strings.Trim(port, letters+"0123456789-") == ""
}
