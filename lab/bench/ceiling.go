//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"go.etcd.io/bbolt"
)

// A ceiling is a net/http server that does only what no registry could leave out. It runs as a process of its own, as Muster does.
const (
	// ceilingVariable makes this program such a server, for the directory that it names.
	ceilingVariable = "MUSTER_BENCH_CEILING"
	bodyFile        = "body.json"
	// maxGroup is more than there are clients.
	maxGroup = 1024
)

// ceilingRate measures a ceiling that answers GET with body, and PUT once it has committed the path to bbolt.
func (b *bench) ceilingRate(ctx context.Context, like target, body []byte, requests ...[]byte) (rate float64, err error) {
	dir, err := os.MkdirTemp(b.dir, "ceiling-")
	if err != nil {
		return 0, err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, listener.Close()) }()
	socket, err := listener.File()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, socket.Close()) }()

	cmd := exec.Command("/proc/self/exe")
	if like.tls != nil {
		cmd.Args = append(cmd.Args, filepath.Join(b.dir, certificateFile), filepath.Join(b.dir, keyFile))
	}
	cmd.Env, cmd.ExtraFiles, cmd.Stderr = append(os.Environ(), ceilingVariable+"="+dir), []*os.File{socket}, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := os.WriteFile(filepath.Join(dir, bodyFile), body, 0o600); err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	like.address = listener.Addr().(*net.TCPAddr).AddrPort()
	if err = like.play(ctx, 1, requests[:1]); err == nil { // its start is not part of the time
		rate, err = like.rate(ctx, requests...)
	}
	err = errors.Join(err, cmd.Process.Kill())
	if _, killed := errors.AsType[*exec.ExitError](cmd.Wait()); !killed {
		err = errors.Join(err, errors.New("the ceiling server did not end as it should"))
	}
	return rate, err
}

// serveCeiling runs until it is killed. With a certificate and its key, it serves HTTPS.
func serveCeiling(dir string, pair []string) error {
	body, err := os.ReadFile(filepath.Join(dir, bodyFile))
	if err != nil {
		return err
	}
	db, err := bbolt.Open(filepath.Join(dir, "beats.db"), 0o600, nil)
	if err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}
	puts := make(chan put, maxGroup)
	go commitGroups(db, puts)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			_, _ = w.Write(body) // a client that misses any of it fails the run
			return
		}
		p := put{r.URL.Path, make(chan error, 1)}
		puts <- p
		if err := <-p.done; err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	if len(pair) == 2 {
		return http.ServeTLS(listener, handler, pair[0], pair[1])
	}
	return http.Serve(listener, handler)
}

type put struct {
	key  string
	done chan error
}

// commitGroups commits whatever is waiting in one transaction.
func commitGroups(db *bbolt.DB, puts chan put) {
	for first := range puts {
		group := []put{first}
		for len(puts) > 0 {
			group = append(group, <-puts)
		}
		err := db.Update(func(tx *bbolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists([]byte("beats"))
			for _, p := range group {
				if err == nil {
					err = bucket.Put([]byte(p.key), fmt.Append(nil, tx.ID()))
				}
			}
			return err
		})
		for _, p := range group {
			p.done <- err
		}
	}
}
