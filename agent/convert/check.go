package convert

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/localstate"
)

// The limits on one check's definition.
const (
	// MaxDuration keeps every deadline far from overflow.
	MaxDuration    = 10 * 365 * 24 * time.Hour
	MaxTargetBytes = 8 << 10
	MaxHeaderBytes = 32 << 10
	MaxBodyBytes   = 64 << 10
	MaxArgsBytes   = 64 << 10
)

// Check returns the valid definition of one of an agent's checks.
func Check(reg *api.CheckRegistration, source Source) (localstate.Check, error) {
	id := cmp.Or(reg.ID, reg.CheckID, reg.Name)
	if id == "" {
		return localstate.Check{}, errkind.Invalidf("the check has no Name")
	}
	source = source.withOwn(reg.Token)
	status, statusErr := optionalStatus(reg.Status)
	definition, err := checkDefinition(reg)
	check := localstate.Check{Status: status, Definition: &pb.LocalCheck{
		Id: id, Name: cmp.Or(reg.Name, id), ServiceId: StoredID(reg.ServiceID), Notes: reg.Notes,
		Definition: definition, Token: source.Token, FromConfig: source.FromConfig,
	}}
	if err == nil {
		err = cmp.Or(statusErr, runnable(definition, source), check.Validate())
	}
	if err != nil {
		return localstate.Check{}, inCheck(id, err)
	}
	return check, nil
}

func inCheck(id string, err error) error { return errkind.Invalidf("check %.128q: %v", id, err) }

// Status reads the word for a check's status.
func Status(word string) (pb.Status, error) {
	status := pb.ParseStatus(word)
	if status == pb.Status_STATUS_UNSET {
		return status, errkind.Invalidf("Status %.40q is not passing, warning or critical", word)
	}
	return status, nil
}

func optionalStatus(word string) (pb.Status, error) {
	if word == "" {
		return pb.Status_STATUS_UNSET, nil
	}
	return Status(word)
}

// checkDefinition reads a definition of at most one type. An external check may have none.
func checkDefinition(reg *api.CheckRegistration) (*pb.CheckDefinition, error) {
	kind, err := checkType(reg)
	if err := cmp.Or(refuseCheckTypes(reg, kind), err, Scope(reg.Namespace, reg.Partition, ""), withinRanges(reg), withinSizes(reg)); err != nil {
		return nil, err
	}
	definition := &pb.CheckDefinition{
		Type: kind, Ttl: int64(reg.TTL), Interval: int64(reg.Interval), Timeout: int64(reg.Timeout),
		Target: cmp.Or(reg.HTTP, reg.TCP, reg.UDP, reg.GRPC),
		Method: reg.Method, Body: reg.Body, DisableRedirects: reg.DisableRedirects,
		Header:        mapValues(reg.Header, func(values []string) *pb.Strings { return &pb.Strings{Values: values} }),
		UseTls:        kind == pb.CheckType_TCP && reg.TCPUseTLS || kind == pb.CheckType_GRPC && reg.GRPCUseTLS,
		TlsServerName: reg.TLSServerName, TlsSkipVerify: reg.TLSSkipVerify,
		Args: reg.Args, AliasNode: reg.AliasNode, AliasService: reg.AliasService,
		SuccessBeforePassing:           narrow(reg.SuccessBeforePassing),
		FailuresBeforeWarning:          narrow(reg.FailuresBeforeWarning),
		FailuresBeforeCritical:         narrow(reg.FailuresBeforeCritical),
		DeregisterCriticalServiceAfter: int64(reg.DeregisterCriticalServiceAfter),
		OutputMaxSize:                  narrow(reg.OutputMaxSize),
	}
	if kind != pb.CheckType_SCRIPT {
		definition.Args = nil
	}
	if !isProbe(kind) {
		definition.Interval = 0
	}
	return definition, nil
}

// checkType picks among several probes as Consul does, whose manual had them all in one example that many copied.
func checkType(reg *api.CheckRegistration) (pb.CheckType, error) {
	var kinds []pb.CheckType
	var fields []string
	for _, candidate := range []struct {
		field string
		kind  pb.CheckType
		given bool
	}{
		{"TTL", pb.CheckType_TTL, reg.TTL != 0},
		{"HTTP", pb.CheckType_HTTP, reg.HTTP != ""},
		{"TCP", pb.CheckType_TCP, reg.TCP != ""},
		{"UDP", pb.CheckType_UDP, reg.UDP != ""},
		{"GRPC", pb.CheckType_GRPC, reg.GRPC != ""},
		{"Args", pb.CheckType_SCRIPT, len(reg.Args) > 0},
		{"an alias", pb.CheckType_ALIAS, reg.AliasNode != "" || reg.AliasService != ""},
	} {
		if candidate.given {
			kinds, fields = append(kinds, candidate.kind), append(fields, candidate.field)
		}
	}
	if len(kinds) > 1 && slices.ContainsFunc(kinds, func(kind pb.CheckType) bool { return !isProbe(kind) }) {
		return 0, fmt.Errorf("it has %s; give each a check of its own", strings.Join(fields, " and "))
	}
	return cmp.Or(kinds...), nil
}

func isProbe(kind pb.CheckType) bool { return kind != pb.CheckType_TTL && kind != pb.CheckType_ALIAS }

func withinRanges(reg *api.CheckRegistration) error {
	duration := func(field string, d api.Duration) error {
		if d < 0 || time.Duration(d) > MaxDuration {
			return fmt.Errorf("%s is %v; it must be positive, and at most ten years", field, d)
		}
		return nil
	}
	count := func(field string, n int) error {
		if n < 0 || n > math.MaxInt32 {
			return fmt.Errorf("%s is %d; it must be from 0 to %d", field, n, math.MaxInt32)
		}
		return nil
	}
	return cmp.Or(
		duration("TTL", reg.TTL), duration("Interval", reg.Interval), duration("Timeout", reg.Timeout),
		duration("DeregisterCriticalServiceAfter", reg.DeregisterCriticalServiceAfter),
		count("SuccessBeforePassing", reg.SuccessBeforePassing), count("FailuresBeforeWarning", reg.FailuresBeforeWarning),
		count("FailuresBeforeCritical", reg.FailuresBeforeCritical), count("OutputMaxSize", reg.OutputMaxSize),
	)
}

func withinSizes(reg *api.CheckRegistration) error {
	size := func(field string, limit int, texts ...string) error {
		total := 0
		for _, text := range texts {
			total += max(len(text), 1) // a list of empty strings is not free
		}
		if total > limit {
			return fmt.Errorf("%s is %d bytes long; the limit is %d", field, total, limit)
		}
		return nil
	}
	var header []string
	for name, values := range reg.Header {
		header = append(append(header, name), values...)
	}
	return cmp.Or(
		size("HTTP", MaxTargetBytes, reg.HTTP), size("TCP", MaxTargetBytes, reg.TCP),
		size("UDP", MaxTargetBytes, reg.UDP), size("GRPC", MaxTargetBytes, reg.GRPC),
		size("Header", MaxHeaderBytes, header...), size("Body", MaxBodyBytes, reg.Body), size("Args", MaxArgsBytes, reg.Args...),
		size("Method", catalog.MaxNameBytes, reg.Method), size("TLSServerName", catalog.MaxNameBytes, reg.TLSServerName),
		size("AliasNode", catalog.MaxNameBytes, reg.AliasNode), size("AliasService", catalog.MaxNameBytes, reg.AliasService),
	)
}

// runnable refuses a definition that this agent cannot or may not run.
func runnable(def *pb.CheckDefinition, source Source) error {
	switch {
	case def.Type == pb.CheckType_CHECK_TYPE_UNSET:
		return errkind.Invalidf("it needs a TTL above zero, or one of HTTP, TCP, UDP, GRPC, Args, AliasService and AliasNode")
	case isProbe(def.Type) && def.Interval == 0:
		return errkind.Invalidf(`it needs an Interval, such as "10s"`)
	case def.Type == pb.CheckType_SCRIPT && !source.AllowScripts && source.FromConfig:
		return errkind.Invalidf("Args: script checks are off; set enable_local_script_checks")
	case def.Type == pb.CheckType_SCRIPT && !source.AllowScripts:
		return errkind.Invalidf("Args: script checks cannot be registered over HTTP; define it in a config file, or set enable_script_checks")
	}
	// Text that protobuf cannot encode would fail every other change in its commit.
	if _, err := proto.Marshal(def); err != nil {
		return errkind.Invalidf("its definition holds text that is not valid UTF-8")
	}
	return checks.Validate(def)
}
