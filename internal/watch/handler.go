package watch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/muster-registry/muster/internal/subprocess"
)

const defaultWebhookTimeout = 10 * time.Second

// Handler acts on one result. It must return soon after ctx ends.
type Handler func(ctx context.Context, update Update) error

// Command returns a handler that runs args, which must not be empty, with the
// result on standard input and its index in CONSUL_INDEX. A nil writer discards.
func Command(args []string, stdout, stderr io.Writer) Handler {
	return func(ctx context.Context, update Update) error {
		cmd := subprocess.Command(ctx, args)
		cmd.Env = append(os.Environ(), "CONSUL_INDEX="+strconv.FormatUint(update.Index, 10))
		cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(update.JSON), stdout, stderr
		if err := subprocess.Run(cmd); err != nil {
			return fmt.Errorf("watch handler %s: %w", args[0], err)
		}
		return nil
	}
}

// Shell is Command for a line that the user's shell interprets.
func Shell(line string, stdout, stderr io.Writer) Handler {
	return Command(subprocess.Shell(line), stdout, stderr)
}

// Webhook says where to send results over HTTP.
type Webhook struct {
	URL           string
	Method        string // POST if empty
	Header        map[string][]string
	Timeout       time.Duration // 10s if zero
	TLSSkipVerify bool
}

// HTTP returns a handler that sends the result as a request's body and its
// index in X-Consul-Index. Any status but 2xx is an error.
func HTTP(hook Webhook) Handler {
	client := &http.Client{
		Timeout: cmp.Or(hook.Timeout, defaultWebhookTimeout),
		Transport: &http.Transport{
			Proxy:             http.ProxyFromEnvironment,
			TLSClientConfig:   &tls.Config{InsecureSkipVerify: hook.TLSSkipVerify},
			DisableKeepAlives: true, // a handler has no Close
		},
	}
	// Errors name only the host: the rest of a webhook's URL is often its secret.
	return func(ctx context.Context, update Update) error {
		req, err := http.NewRequestWithContext(ctx, cmp.Or(hook.Method, http.MethodPost), hook.URL, bytes.NewReader(update.JSON))
		if err != nil {
			return errors.New("watch handler: its URL or method is not valid")
		}
		for name, values := range hook.Header {
			for _, value := range values {
				req.Header.Add(name, value)
			}
		}
		req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
		req.Header.Set("Content-Type", cmp.Or(req.Header.Get("Content-Type"), "application/json"))
		req.Header.Set("X-Consul-Index", strconv.FormatUint(update.Index, 10))

		defer client.CloseIdleConnections() // ends a handshake that hangs
		resp, err := client.Do(req)
		if err != nil {
			if wrapper, ok := errors.AsType[*url.Error](err); ok {
				err = wrapper.Err
			}
			return fmt.Errorf("watch handler at %s: %w", req.URL.Host, err)
		}
		defer resp.Body.Close()
		if resp.StatusCode/100 != 2 {
			return fmt.Errorf("watch handler at %s answered with status %d", req.URL.Host, resp.StatusCode)
		}
		return nil
	}
}
