package serverauth

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
)

type memoryDisk struct {
	key      []byte
	required bool
	err      error
}

func (d *memoryDisk) ServerSecret() ([]byte, bool, error) { return d.key, d.required, nil }

func (d *memoryDisk) SetServerSecret(key []byte, required bool) error {
	if d.err == nil {
		d.key, d.required = key, required
	}
	return d.err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, address string, disk *memoryDisk) *Secret {
	s := New(address)
	must(t, s.Load(disk))
	return s
}

func holding(t *testing.T, address string, key Key) *Secret {
	return load(t, address, &memoryDisk{key: key[:], required: true})
}

// meet runs the handshake, and returns whether each end then accepts the other, and what the two said.
func meet(dialler, listener *Secret, dialled string) (diallerAccepts, listenerAccepts bool, said []byte) {
	near, far := net.Pipe()
	var heardByListener, heardByDialler bytes.Buffer
	tapped := func(conn net.Conn, tap io.Writer) io.ReadWriter {
		return struct {
			io.Reader
			io.Writer
		}{io.TeeReader(conn, tap), conn}
	}
	var answering sync.WaitGroup
	answering.Go(func() {
		defer far.Close()
		proof, err := listener.Answer(tapped(far, &heardByListener))
		listenerAccepts = err == nil && listener.Proves(proof)
	})
	proof, err := dialler.Challenge(tapped(near, &heardByDialler), dialled)
	near.Close()
	answering.Wait()
	return err == nil && dialler.Proves(proof), listenerAccepts, append(heardByListener.Bytes(), heardByDialler.Bytes()...)
}

func TestOnlyTwoHoldersOfOneKeyAcceptEachOther(t *testing.T) {
	key := NewKey()
	for name, test := range map[string]struct {
		dialler, listener *Secret
		want              bool
	}{
		"the same key":          {holding(t, "a", key), holding(t, "b", key), true},
		"another key":           {holding(t, "a", key), holding(t, "b", NewKey()), false},
		"a listener with none":  {holding(t, "a", key), load(t, "b", &memoryDisk{}), false},
		"a dialler with none":   {load(t, "a", &memoryDisk{}), holding(t, "b", key), false},
		"relayed by a stranger": {holding(t, "a", key), holding(t, "c", key), false},
	} {
		diallerAccepts, listenerAccepts, said := meet(test.dialler, test.listener, "b")
		if diallerAccepts != test.want || listenerAccepts != test.want {
			t.Errorf("%s: the dialler accepts: %t; the listener: %t", name, diallerAccepts, listenerAccepts)
		}
		if bytes.Contains(said, key[:]) {
			t.Errorf("%s: the key was sent", name)
		}
	}
}

func TestListenerRefusesItsOwnAnswerSentBack(t *testing.T) {
	listener := holding(t, "b", NewKey())
	near, far := net.Pipe()
	var echoing sync.WaitGroup
	echoing.Go(func() {
		answer := make([]byte, nonceBytes+macBytes)
		_, writeErr := near.Write(newNonce())
		_, readErr := io.ReadFull(near, answer)
		_, echoErr := near.Write(answer[nonceBytes:])
		if err := errors.Join(writeErr, readErr, echoErr); err != nil {
			t.Error(err)
		}
	})
	if _, err := listener.Answer(far); !errors.Is(err, ErrUnproven) {
		t.Errorf("got %v", err)
	}
	echoing.Wait()
}

func TestKeyFollowsTheLatestLeaderUntilItIsRequired(t *testing.T) {
	disk, first, second := &memoryDisk{}, NewKey(), NewKey()
	s := load(t, "a", disk)
	must(t, s.Offer(first, 2))
	old := Proof{&first}
	must(t, s.Offer(second, 3))
	if s.Offer(first, 2) == nil || s.Proves(old) || !s.Accepts(Proof{}) {
		t.Error("an earlier leader's key counts, or a key that is only offered is required")
	}

	disk.err = errors.New("the disk is full")
	if err := s.Require(second); !errors.Is(err, disk.err) || s.Required() {
		t.Errorf("with a full disk: %v, and required is %t", err, s.Required())
	}
	disk.err = nil
	must(t, s.Require(second))

	s = load(t, "a", disk)
	for _, err := range []error{s.Offer(first, 9), s.Require(first)} {
		if !errors.Is(err, ErrOtherCluster) {
			t.Errorf("replacing a required key gave %v", err)
		}
	}
	if s.Accepts(Proof{}) || s.Accepts(old) || !s.Accepts(Proof{&second}) {
		t.Error("after a restart, it does not accept exactly the required key")
	}
}

func TestOpenConnectionEndsWhenTheKeyBecomesRequired(t *testing.T) {
	s := load(t, "a", &memoryDisk{})
	near, far := net.Pipe()
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		if _, err := io.WriteString(far, "ab"); err != nil {
			t.Error(err)
		}
	})
	guarded, one := s.Guard(near, Proof{}), make([]byte, 1)
	_, err := guarded.Read(one)
	must(t, err)
	must(t, s.Require(NewKey()))
	if n, err := guarded.Read(one); n != 0 || err == nil {
		t.Errorf("it read %d bytes, with %v", n, err)
	}
	if _, err := guarded.Write(one); !errors.Is(err, ErrUnproven) {
		t.Errorf("writing gave %v", err)
	}
}

func TestSealedKeyOpensOnlyWithItsToken(t *testing.T) {
	key := NewKey()
	sealed, err := Seal(key, "token")
	must(t, err)
	if opened, err := Unseal(sealed, "token"); err != nil || opened != key || bytes.Contains(sealed, key[:]) {
		t.Errorf("it does not come back, or is in the clear: %v", err)
	}
	fingerprint := Fingerprint("token")
	for _, guess := range []string{"other", string(fingerprint[:])} {
		if _, err := Unseal(sealed, guess); err == nil {
			t.Errorf("it opened with %q", guess)
		}
	}
}
