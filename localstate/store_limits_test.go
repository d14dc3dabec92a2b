package localstate

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/formattest"
	"github.com/muster-registry/muster/internal/pb"
)

func TestDatabaseKeepsTheLargestAndTheMostItems(t *testing.T) {
	text := func(n, length int) string { return fmt.Sprintf("%0*d", length, n) }
	filler := strings.Repeat("x", catalog.MaxOutputBytes)
	want := Writes{}
	for n := range catalog.MaxItemsPerNode - catalog.MaxChecksPerService {
		service := &pb.Service{Id: fmt.Sprint(n), Name: "web"}
		if n < 2 {
			service.Id, service.Tags = text(n, catalog.MaxNameBytes), slices.Repeat([]string{filler[:catalog.MaxTagBytes]}, catalog.MaxTags)
		}
		want[servicePrefix+service.Id] = &pb.LocalService{Service: service}
	}
	for n := range catalog.MaxChecksPerService {
		id := text(n, catalog.MaxNameBytes+64)
		want[checkPrefix+id] = &pb.LocalCheck{
			Id: id, ServiceId: text(0, catalog.MaxNameBytes), Notes: filler[:catalog.MaxNotesBytes], Token: filler[:1024],
			Definition: &pb.CheckDefinition{Target: filler[:8<<10], Header: map[string]*pb.Strings{"X": {Values: []string{filler[:32<<10-1]}}}, Body: filler},
		}
		want[resultPrefix+id] = &pb.LocalResult{Status: passing, Output: filler}
	}
	path := filepath.Join(t.TempDir(), "agent.db")
	_, err := save(path, want)
	formattest.Must(t, err)
	got, err := save(path)
	formattest.Must(t, err)
	delete(got, identityKey)
	delete(got, settingsKey)
	if !maps.EqualFunc(got, want, proto.Equal) {
		t.Errorf("the %d records that were read are not the %d that were saved", len(got), len(want))
	}
}
