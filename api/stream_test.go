package api_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/muster-registry/muster/api"
)

func TestStreamNeverEndsQuietly(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]error{"hung": api.ErrStreamSilent, "cut": io.ErrUnexpectedEOF} {
		agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			_, err := fmt.Fprint(w, "event: snapshot\ndata: {}\n\nevent: alive\ndata: {}\n\nevent: newer\ndata: 1\n\nevent: changes\ndata: {")
			if err := errors.Join(err, http.NewResponseController(w).Flush()); err != nil {
				t.Error(err)
			}
			if name == "hung" {
				<-r.Context().Done()
			}
		}))
		t.Cleanup(agent.Close)
		client, err := api.New(api.Config{Address: agent.URL})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		var kinds []string
		for event, failure := range client.Health().Stream(t.Context(), nil, api.Query{}) {
			kinds, err = append(kinds, event.Kind), failure
		}
		if !slices.Equal(kinds, []string{api.EventSnapshot, ""}) || !errors.Is(err, want) {
			t.Errorf("%s: got %q and %v, want a snapshot and then %v", name, kinds, err, want)
		}
	}
}

// A snapshot of a million instances has long pauses in it.
func TestStreamWaitsOutAPauseInItsFirstSnapshot(t *testing.T) {
	t.Parallel()
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, err := fmt.Fprint(w, "event: snapshot\ndata: {")
		err = errors.Join(err, http.NewResponseController(w).Flush())
		time.Sleep(3500 * time.Millisecond)
		if _, endErr := fmt.Fprint(w, "}\n\n"); errors.Join(err, endErr) != nil {
			t.Error(err, endErr)
		}
	}))
	t.Cleanup(agent.Close)
	client, err := api.New(api.Config{Address: agent.URL})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	for event, err := range client.Health().Stream(t.Context(), nil, api.Query{}) {
		if event.Kind != api.EventSnapshot {
			t.Errorf("got %q, %v", event.Kind, err)
		}
		break
	}
}
