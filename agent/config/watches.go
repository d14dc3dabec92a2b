package config

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/muster-registry/muster/internal/document"
)

const defaultHandlerTimeout = 10 * time.Second

type watchKeys struct {
	Type        WatchType `json:"type"`
	Service     string    `json:"service"`
	Key         string    `json:"key"`
	Prefix      string    `json:"prefix"`
	Tag         []string  `json:"tag"`
	PassingOnly bool      `json:"passingonly"`
	State       string    `json:"state"`
	Filter      string    `json:"filter"`
	Stale       bool      `json:"stale"`
	Datacenter  string    `json:"datacenter"`
	Token       string    `json:"token"`

	HandlerType       string   `json:"handler_type"`
	Args              []string `json:"args"`
	Handler           string   `json:"handler"`
	HTTPHandlerConfig *struct {
		Path          string              `json:"path"`
		Method        string              `json:"method"`
		Header        map[string][]string `json:"header"`
		Timeout       time.Duration       `json:"timeout"`
		TLSSkipVerify bool                `json:"tls_skip_verify"`
	} `json:"http_handler_config"`
}

func (b *builder) addWatch(n *document.Node, position Position) error {
	for i, member := range n.Children {
		switch key := document.FoldKey(member.Key); {
		case key == "type" && unsupportedWatches[member.Text] != "":
			b.warnAt(position, fmt.Sprintf("a watch of type %q never runs: %s", member.Text, unsupportedWatches[member.Text]))
			return nil
		case key == "tag" && member.Kind == document.String: // one tag needs no list
			n.Children[i] = document.Node{Kind: document.List, Line: member.Line, Key: member.Key, Children: []document.Node{member}}
		}
	}
	var k watchKeys
	if err := n.Decode(&k); err != nil {
		return err
	}
	if problem := cmp.Or(k.queryProblem(), k.handlerProblem()); problem != "" {
		return faultAt(n, "%s", problem)
	}
	watch := Watch{
		Type: k.Type, Service: k.Service, Tags: k.Tag, PassingOnly: k.PassingOnly, State: k.State, Filter: k.Filter,
		Stale: k.Stale, Datacenter: k.Datacenter, Token: k.Token, Args: k.Args, Shell: k.Handler, Position: position,
		Key: k.Key, Prefix: k.Prefix,
	}
	if h := k.HTTPHandlerConfig; h != nil {
		watch.HTTP = &HTTPHandler{
			URL: h.Path, Method: cmp.Or(h.Method, http.MethodPost), Header: h.Header,
			Timeout: cmp.Or(h.Timeout, defaultHandlerTimeout), TLSSkipVerify: h.TLSSkipVerify,
		}
	}
	b.config.Watches = append(b.config.Watches, watch)
	return nil
}

func (k *watchKeys) queryProblem() string {
	switch {
	case !slices.Contains([]WatchType{WatchService, WatchServices, WatchNodes, WatchChecks, WatchKey, WatchKeyPrefix}, k.Type):
		return fmt.Sprintf(`the type %q is not "service", "services", "nodes", "checks", "key" or "keyprefix"`, k.Type)
	case (k.Type == WatchKey) != (k.Key != ""):
		return "a key watch needs a key, and no other takes one"
	case k.Type != WatchKeyPrefix && k.Prefix != "":
		return "only a keyprefix watch takes a prefix"
	case (k.Type == WatchKey || k.Type == WatchKeyPrefix) && k.Filter != "":
		return "a watch of keys takes no filter"
	case k.Type == WatchService && k.Service == "":
		return "a service watch needs a service"
	case k.Type != WatchService && (len(k.Tag) > 0 || k.PassingOnly):
		return "only a service watch takes tag and passingonly"
	case k.Type != WatchService && k.Type != WatchChecks && k.Service != "":
		return "only service and checks watches take a service"
	case k.State != "" && (k.Type != WatchChecks || k.Service != ""):
		return "only a checks watch with no service takes a state"
	case !slices.Contains([]string{"", "any", "passing", "warning", "critical"}, k.State):
		return fmt.Sprintf(`the state %q is not "any", "passing", "warning" or "critical"`, k.State)
	}
	return ""
}

func (k *watchKeys) handlerProblem() string {
	h := k.HTTPHandlerConfig
	switch k.HandlerType {
	case "", "script":
		if h != nil {
			return `http_handler_config needs handler_type = "http"`
		}
		if (len(k.Args) > 0) == (k.Handler != "") {
			return "needs exactly one of args and handler"
		}
	case "http":
		if h == nil || len(k.Args) > 0 || k.Handler != "" {
			return "an http handler needs http_handler_config, and no args or handler"
		}
		if u, err := url.Parse(h.Path); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return "http_handler_config.path must be a URL that starts with http:// or https://"
		}
		if h.Timeout < 0 {
			return "http_handler_config.timeout is negative"
		}
	default:
		return fmt.Sprintf(`the handler_type %q is not "script" or "http"`, k.HandlerType)
	}
	return ""
}
