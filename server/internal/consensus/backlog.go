package consensus

import (
	"sync"
	"time"
)

// A failed snapshot is tried again after a pause that doubles. Each try can fill a disk that is nearly full.
const firstSnapshotPause, longestSnapshotPause = 10 * time.Second, 5 * time.Minute

// backlog counts the bytes of log that no snapshot covers. The zero value is ready, and safe for concurrent use.
type backlog struct {
	mu      sync.Mutex
	applied int64 // since the start
	covered int64 // the part of applied that is in a snapshot on disk
	pause   time.Duration
	retryAt time.Time
}

func (b *backlog) add(bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.applied += int64(bytes)
}

// position is what a snapshot that begins now will cover.
func (b *backlog) position() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.applied
}

func (b *backlog) saved(position int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.covered = max(b.covered, position)
	b.pause, b.retryAt = 0, time.Time{}
}

func (b *backlog) failed() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pause = min(max(2*b.pause, firstSnapshotPause), longestSnapshotPause)
	b.retryAt = time.Now().Add(b.pause)
}

// due is the bytes that wait for a snapshot. It is 0 during the pause after a failure.
func (b *backlog) due() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Now().Before(b.retryAt) {
		return 0
	}
	return b.applied - b.covered
}
