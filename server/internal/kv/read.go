package kv

import (
	"iter"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/internal/auth"
)

// A message leaves once it has this many bytes, so that a large listing holds up nothing else on its connection.
const messageBytes = 256 << 10

// Read answers queries from one state of the catalog, in one or more messages. send may keep none of them.
func (s *Service) Read(queries []*pb.KeyQuery, send func(*pb.KeyAnswers) error) error {
	r := &reading{Service: s, state: s.Catalog.State(), send: send}
	for i, query := range queries {
		r.begin(uint32(i))
		if err := r.answer(query); err != nil {
			r.current.Failure = failureOf(0, err)
		}
	}
	r.flush()
	return r.err
}

// reading is the answers to one call, in the making. It sends nothing after its first error.
type reading struct {
	*Service
	state *catalog.State
	send  func(*pb.KeyAnswers) error
	err   error

	answers []*pb.KeyAnswer
	current *pb.KeyAnswer
	bytes   int
}

func (r *reading) begin(query uint32) {
	r.current = &pb.KeyAnswer{Query: query}
	r.answers = append(r.answers, r.current)
}

// grew counts what was added to the current answer, and reports whether to go on.
func (r *reading) grew(bytes int) bool {
	r.bytes += bytes
	if r.bytes >= messageBytes {
		r.flush()
		r.begin(r.current.Query)
	}
	return r.err == nil
}

func (r *reading) flush() {
	if r.err == nil {
		r.err = r.send(&pb.KeyAnswers{Answers: r.answers, Epoch: r.state.Epoch, Applied: r.state.Index})
	}
	r.answers, r.bytes = nil, 0
}

func (r *reading) answer(query *pb.KeyQuery) error {
	who, err := r.Auth.Authenticate(r.state, query.Token)
	if err == nil && query.Limitable {
		err = r.Rates.AdmitRead()
	}
	if err != nil {
		return err
	}
	switch query.Subject {
	case pb.Subject_SUBJECT_KEY:
		return r.key(who, query.Name)
	case pb.Subject_SUBJECT_TREE, pb.Subject_SUBJECT_NAMES:
		return r.tree(who, query)
	case pb.Subject_SUBJECT_LOCKS:
		return r.locks(who, query.Name)
	case pb.Subject_SUBJECT_SESSION:
		r.sessions(who, slices.Values([]*pb.Session{r.state.Session(query.Name)}))
	case pb.Subject_SUBJECT_SESSIONS:
		r.sessions(who, r.state.Sessions(query.Name))
	case pb.Subject_SUBJECT_TRANSACTION:
		return r.transaction(who, query.Transaction)
	default:
		return errkind.Invalidf("this server does not know that kind of read")
	}
	return nil
}

func (r *reading) key(who *auth.Caller, name string) error {
	if err := who.Require(acl.Key, name, acl.Read); err != nil {
		return err
	}
	r.current.Index = r.state.KeyIndex(name)
	if key := r.state.Key(name); key != "" {
		r.current.Keys = [][]byte{[]byte(key)}
		r.grew(len(key))
	}
	return nil
}

func (r *reading) tree(who *auth.Caller, query *pb.KeyQuery) error {
	prefix := query.Name
	if err := r.mayList(who, prefix); err != nil {
		return err
	}
	r.current.Index = r.state.TreeIndex(prefix)
	var last string
	for name, key := range r.state.Keys(prefix) {
		size := 1 // so that even keys which are passed over lead to a message, which shows that the server is at work
		switch shown := cutAfter(name, len(prefix), query.Separator); {
		case !who.Allows(acl.Key, name, acl.Read):
			r.current.Filtered = true
		case query.Subject == pb.Subject_SUBJECT_TREE:
			r.current.Keys, size = append(r.current.Keys, []byte(key)), len(key)
		case shown != last:
			r.current.Names, size, last = append(r.current.Names, shown), len(shown), shown
		}
		if !r.grew(size) {
			break
		}
	}
	return nil
}

func (r *reading) locks(who *auth.Caller, prefix string) error {
	if err := r.mayList(who, prefix); err != nil {
		return err
	}
	r.current.Index = max(r.state.KeysIndex(), 1)
	for name, key := range r.state.Locks(prefix) {
		if !who.Allows(acl.Key, name, acl.Read) {
			r.current.Filtered = true
			continue
		}
		r.current.Keys = append(r.current.Keys, key)
		r.grew(len(key))
	}
	return nil
}

// cutAfter ends a name with the first separator from an offset on.
func cutAfter(name string, offset int, separator string) string {
	if at := strings.Index(name[offset:], separator); at >= 0 && separator != "" {
		return name[:offset+at+len(separator)]
	}
	return name
}

func (r *reading) sessions(who *auth.Caller, sessions iter.Seq[*pb.Session]) {
	r.current.Index = r.state.SessionsIndex()
	for session := range sessions {
		switch {
		case session == nil:
		case !who.Allows(acl.Session, session.Node, acl.Read):
			r.current.Filtered = true
		default:
			r.current.Sessions = append(r.current.Sessions, session)
			r.grew(proto.Size(session))
		}
	}
}

func (r *reading) transaction(who *auth.Caller, transaction *pb.Transaction) error {
	if transaction == nil || catalog.Writes(transaction) {
		return errkind.Invalidf("the transaction is not one that only reads")
	}
	outcome := &pb.Outcome{Failures: r.authorize(r.state, who, transaction)}
	if outcome.Failures == nil {
		outcome = filter(who, r.state.Evaluate(transaction))
	}
	r.current.Outcome, r.current.Index = outcome, r.state.KeysIndex()
	r.grew(proto.Size(outcome))
	return nil
}
