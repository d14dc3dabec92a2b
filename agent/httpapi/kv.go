package httpapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/agent/kv"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

var errNoKeyName = errkind.Invalidf("Missing key name") // clients match this text

func (c *call) readKeys() error {
	query := &pb.KeyQuery{Subject: pb.Subject_SUBJECT_KEY, Name: convert.KeyName(c.subject)}
	switch {
	case c.query.Has("keys"):
		query.Subject, query.Separator = pb.Subject_SUBJECT_NAMES, cmp.Or(c.query.Get("separator"), c.query.Get("seperator")) //nolint:misspell // old clients send it
	case c.query.Has("locks"):
		query.Subject = pb.Subject_SUBJECT_LOCKS
	case c.query.Has("recurse"):
		query.Subject = pb.Subject_SUBJECT_TREE
	case query.Name == "":
		return errNoKeyName
	}
	if err := validText("the separator", query.Separator); err != nil {
		return err
	}
	answer, err := c.ask(query)
	listsNone := query.Subject == pb.Subject_SUBJECT_LOCKS || query.Subject == pb.Subject_SUBJECT_NAMES && query.Name == ""
	switch {
	case err != nil:
		return err
	case len(answer.Keys)+len(answer.Names) == 0 && !listsNone:
		c.w.WriteHeader(http.StatusNotFound)
		return nil
	case query.Subject == pb.Subject_SUBJECT_NAMES:
		return c.replyShared(answer, func() ([]byte, error) { return json.Marshal(convert.List(answer.Names)) })
	case query.Subject == pb.Subject_SUBJECT_KEY && c.query.Has("raw"):
		return c.replyRaw(answer.Keys[0])
	default:
		return c.replyShared(answer, func() ([]byte, error) { return encodePairs(answer) })
	}
}

func encodePairs(answer *kv.Answer) ([]byte, error) {
	pairs := make([]api.KVPair, len(answer.Keys))
	var key pb.Key
	for i, encoded := range answer.Keys {
		if err := proto.Unmarshal(encoded, &key); err != nil {
			return nil, err
		}
		pairs[i] = convert.Key(&key)
	}
	slices.SortFunc(pairs, func(a, b api.KVPair) int { return strings.Compare(a.Key, b.Key) }) // locks come by holder
	return json.Marshal(pairs)
}

// replyRaw serves a value as text in a sandbox. As a page, it could read the token of the agent's own.
func (c *call) replyRaw(encoded []byte) error {
	var key pb.Key
	if err := proto.Unmarshal(encoded, &key); err != nil {
		return err
	}
	if !c.handler.sending.begin(key.Value) {
		return errSlowReaders
	}
	defer c.handler.sending.end(key.Value)
	c.w.Header().Set("X-Content-Type-Options", "nosniff")
	c.w.Header().Set("Content-Security-Policy", "sandbox")
	write(c.w, http.StatusOK, "text/plain", key.Value)
	return nil
}

// oneOf returns the parameter that the request has of some that exclude each other, or "".
func (c *call) oneOf(names ...string) (found string, _ error) {
	for _, name := range names {
		if !c.query.Has(name) {
			continue
		}
		if found != "" {
			return "", errkind.Invalidf("Conflicting flags: %s and %s exclude each other", found, name)
		}
		found = name
	}
	return found, nil
}

var (
	putVerbs    = map[string]pb.Verb{"": pb.Verb_VERB_SET, "cas": pb.Verb_VERB_CAS, "acquire": pb.Verb_VERB_LOCK, "release": pb.Verb_VERB_UNLOCK}
	deleteVerbs = map[string]pb.Verb{"": pb.Verb_VERB_DELETE, "cas": pb.Verb_VERB_DELETE_CAS, "recurse": pb.Verb_VERB_DELETE_TREE}
)

func (c *call) putKey() error {
	condition, conditionErr := c.oneOf("cas", "acquire", "release")
	index, indexErr := number(c.query, "cas")
	flags, flagsErr := number(c.query, "flags")
	session := cmp.Or(c.query.Get("acquire"), c.query.Get("release"))
	if err := cmp.Or(conditionErr, indexErr, flagsErr, validText("the session", session)); err != nil {
		return err
	}
	value, err := c.readBody(c.Config.Keys.MaxValueBytes)
	if errors.Is(err, errBodyTooLong) {
		return c.valueTooLarge(c.subject)
	} else if err != nil {
		return err
	}
	return c.writeKey(&pb.KeyStep{Verb: putVerbs[condition], Value: value, Flags: flags, Index: index, Session: session})
}

func (c *call) valueTooLarge(key string) error {
	return statusf(http.StatusRequestEntityTooLarge, "Value for key %.64q is too large: the limit is %d bytes; see limits.kv_max_value_size", key, c.Config.Keys.MaxValueBytes)
}

func (c *call) deleteKeys() error {
	condition, conditionErr := c.oneOf("cas", "recurse")
	index, indexErr := number(c.query, "cas")
	recursive, recursiveErr := flag(c.query, "recurse")
	if err := cmp.Or(conditionErr, indexErr, recursiveErr); err != nil {
		return err
	}
	if condition == "recurse" && !recursive {
		condition = "" // Consul would delete the tree all the same
	}
	return c.writeKey(&pb.KeyStep{Verb: deleteVerbs[condition], Index: index})
}

func (c *call) writeKey(step *pb.KeyStep) error {
	step.Name = convert.KeyName(c.subject)
	if step.Name == "" && step.Verb != pb.Verb_VERB_DELETE_TREE {
		return errNoKeyName
	}
	done, err := c.take(&pb.Step{Step: &pb.Step_Key{Key: step}})
	if err != nil {
		return err
	}
	return c.reply(done)
}
