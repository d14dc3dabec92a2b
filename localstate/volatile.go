package localstate

import "github.com/muster-registry/muster/catalog/pb"

// NewVolatile returns an empty State that stores nothing and ignores Options.Path. It is for simulating many agents in one process.
func NewVolatile(options Options) *State {
	return newState(options, noDisk{}, &stored{identity: newIdentity(""), settings: &pb.LocalSettings{}})
}

type noDisk struct{}

func (noDisk) commit(writes) error { return nil }
func (noDisk) close() error        { return nil }
