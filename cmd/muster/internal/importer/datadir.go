package importer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/muster-registry/muster/api"
)

// maxFileBytes is far above what Consul accepts in one registration.
const maxFileBytes = 4 << 20

// savedService is a file under services/.
type savedService struct {
	Token   string
	Service api.AgentService
}

// savedCheck is a file under checks/. Its statuses are those that it was registered with, and say nothing of now.
type savedCheck struct {
	Token   string
	Check   api.HealthCheck
	ChkType struct { // null for maintenance
		api.CheckRegistration
		ScriptArgs []string
	}

	beat savedBeat // zero if there was none
}

// savedBeat is a file under checks/state/. Consul writes it on a heartbeat, and not when the TTL runs out.
type savedBeat struct {
	CheckID string
	Status  string
	Expires int64 // Unix time, rounded down
}

// DataDir is what a Consul agent saved of the registrations that came through its API.
type DataDir struct {
	services    []savedService
	checks      map[string][]savedCheck // by service ID
	strayBeats  []string                // the IDs of checks that config files define
	agentTokens bool
}

// ReadDataDir reads a Consul agent's data directory. One damaged file fails it all:
// it may be a check, and without that its service would pass.
func ReadDataDir(path string) (*DataDir, error) {
	if _, err := os.Stat(filepath.Join(path, "serf", "local.snapshot")); err != nil {
		return nil, fmt.Errorf("%s cannot be read as a Consul agent's data_dir: %w", path, err)
	}
	services, servicesErr := readRecords(filepath.Join(path, "services"), func(s savedService) string { return s.Service.ID })
	checks, checksErr := readRecords(filepath.Join(path, "checks"), func(c savedCheck) string { return c.Check.CheckID })
	beats, beatsErr := readRecords(filepath.Join(path, "checks", "state"), func(b savedBeat) string { return b.CheckID })
	if err := cmp.Or(servicesErr, checksErr, beatsErr); err != nil {
		return nil, err
	}
	_, err := os.Stat(filepath.Join(path, "acl-tokens.json"))
	dir := &DataDir{services: services, checks: map[string][]savedCheck{}, agentTokens: err == nil}

	unclaimed := map[string]savedBeat{}
	for _, beat := range beats {
		unclaimed[beat.CheckID] = beat
	}
	for _, check := range checks {
		check.beat = unclaimed[check.Check.CheckID]
		delete(unclaimed, check.Check.CheckID)
		dir.checks[check.Check.ServiceID] = append(dir.checks[check.Check.ServiceID], check)
	}
	for id := range unclaimed {
		dir.strayBeats = append(dir.strayBeats, id)
	}
	slices.Sort(dir.strayBeats)
	return dir, nil
}

// readRecords decodes the files of a directory that may not exist, in the order of their IDs.
func readRecords[T any](dir string, id func(T) string) ([]T, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var records []T
	for _, entry := range entries {
		if entry.IsDir() || strings.HasSuffix(entry.Name(), "tmp") { // a write that never finished
			continue
		}
		path := filepath.Join(dir, entry.Name())
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(io.LimitReader(file, maxFileBytes))
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
		var record T
		// The decoder's error is left out, since it may quote a secret.
		if json.Unmarshal(data, &record) != nil || id(record) == "" {
			return nil, fmt.Errorf("%s is damaged, or not a record of Consul's; import a copy of the directory without it, and register what it held by hand", path)
		}
		records = append(records, record)
	}
	slices.SortFunc(records, func(a, b T) int { return cmp.Compare(id(a), id(b)) })
	return records, nil
}

func (s savedService) registration() api.ServiceRegistration {
	v := s.Service
	service := api.ServiceRegistration{
		ID: v.ID, Name: v.Service, Tags: v.Tags, Address: v.Address, Port: v.Port, SocketPath: v.SocketPath,
		TaggedAddresses: v.TaggedAddresses, Meta: v.Meta, EnableTagOverride: v.EnableTagOverride,
		Kind: v.Kind, Namespace: v.Namespace, Partition: v.Partition, Connect: v.Connect, Proxy: v.Proxy, Ports: v.Ports, Locality: v.Locality,
	}
	if v.Weights != (api.Weights{}) {
		service.Weights = &v.Weights
	}
	return service
}

// registration has no status, so a new check starts critical and one that exists keeps its status and deadline.
func (c savedCheck) registration() api.CheckRegistration {
	check := c.ChkType.CheckRegistration
	check.ID, check.CheckID, check.ServiceID = c.Check.CheckID, "", c.Check.ServiceID
	check.Name, check.Notes, check.Status, check.Args = c.Check.Name, c.Check.Notes, "", c.ChkType.ScriptArgs
	return check
}

func (c savedCheck) isMaintenance() bool {
	return c.Check.CheckID == api.NodeMaintenanceID || strings.HasPrefix(c.Check.CheckID, api.ServiceMaintenancePrefix)
}

// timeLeft is how long the last heartbeat still holds. It is not positive if there was none, or it was critical.
func (c savedCheck) timeLeft() time.Duration {
	left := time.Until(time.Unix(c.beat.Expires, 0))
	// More than the whole TTL means that the clock went back, and so the heartbeat's age is unknown.
	if c.beat.Status != api.StatusPassing && c.beat.Status != api.StatusWarning || left > time.Duration(c.ChkType.TTL) {
		return 0
	}
	return left
}
