package api_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/muster-registry/muster/api"
)

func TestRestoreErrorSaysWhetherItMayHaveTakenEffect(t *testing.T) {
	const hangUp = 0
	for name, test := range map[string]struct {
		status  int
		text    string
		tail    io.Reader
		outcome error
	}{
		"the agent is sure":       {503, "nothing was restored: no leader", http.NoBody, api.ErrNotRestored},
		"the agent is not":        {500, "the restore may or may not have taken effect: x", http.NoBody, api.ErrMaybeRestored},
		"an older agent refuses":  {403, "Permission denied", http.NoBody, api.ErrNotRestored},
		"a proxy gives up":        {503, "upstream reset", http.NoBody, api.ErrMaybeRestored},
		"no answer":               {hangUp, "", http.NoBody, api.ErrMaybeRestored},
		"the file cannot be read": {hangUp, "", iotest.ErrReader(io.ErrNoProgress), api.ErrNotRestored},
	} {
		client := newClient(t, api.Config{Address: serve(t, func(w http.ResponseWriter, r *http.Request) {
			if _, err := io.Copy(io.Discard, r.Body); err != nil || test.status == hangUp {
				panic(http.ErrAbortHandler)
			}
			http.Error(w, test.text, test.status)
		})})
		err := client.Operator().RestoreSnapshot(t.Context(), io.MultiReader(strings.NewReader("archive"), test.tail))
		if !errors.Is(err, test.outcome) || api.StatusCode(err) != test.status || strings.LastIndex(err.Error(), test.outcome.Error()) != 0 {
			t.Errorf("%s: got %v, want status %d and %q once, at the start", name, err, test.status, test.outcome)
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func TestSnapshotIsWrittenAsItArrivesAndACutOneIsAnError(t *testing.T) {
	arrived := make(chan string, 1)
	client := newClient(t, api.Config{Address: serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, err := io.WriteString(w, "start")
		if err := errors.Join(err, http.NewResponseController(w).Flush()); err != nil {
			t.Error(err)
		}
		select {
		case start := <-arrived:
			if start != "start" {
				t.Errorf("%q arrived", start)
			}
		case <-r.Context().Done():
		}
		panic(http.ErrAbortHandler)
	})})
	err := client.Operator().SaveSnapshotTo(t.Context(), writerFunc(func(data []byte) (int, error) {
		arrived <- string(data)
		return len(data), nil
	}), api.Query{})
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
}
