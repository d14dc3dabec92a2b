//go:build linux

package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// promise is what a node's answers have said of a record.
type promise int

const (
	absent promise = iota
	present
	// either follows a write that failed.
	either
)

// ledger holds a promise for each record, under its name. It is safe for concurrent use.
type ledger struct {
	mu       sync.Mutex
	promises map[string]promise
}

// note records the answer to a write that was to make a record present or absent, and returns its error.
func (l *ledger) note(name string, wanted promise, answer error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if answer == nil {
		l.promises[name] = wanted
	} else if l.promises[name] != wanted {
		l.promises[name] = either
	}
	return answer
}

// settle takes what is shown as the outcome of each failed write. A restart must not change it.
func (l *ledger) settle(shown map[string]bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, promised := range l.promises {
		switch {
		case promised != either:
		case shown[name]:
			l.promises[name] = present
		default:
			l.promises[name] = absent
		}
	}
}

// check compares what is shown with the promises.
func (l *ledger) check(shown map[string]bool) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(l.promises)) {
		switch promised := l.promises[name]; {
		case promised == present && !shown[name]:
			err = errors.Join(err, fmt.Errorf("%s is lost", name))
		case promised == absent && shown[name]:
			err = errors.Join(err, fmt.Errorf("%s has come back", name))
		}
	}
	return err
}
