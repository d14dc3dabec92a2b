package pb

import (
	"fmt"

	"google.golang.org/protobuf/proto"
)

// DecodeEntries decodes all of an answer's entries.
func (x *Answer) DecodeEntries() ([]*Entry, error) {
	entries := make([]*Entry, len(x.GetEntries()))
	for i, encoded := range x.GetEntries() {
		entries[i] = &Entry{}
		if err := proto.Unmarshal(encoded, entries[i]); err != nil {
			return nil, fmt.Errorf("decode an answer's entry: %w", err)
		}
	}
	return entries, nil
}
