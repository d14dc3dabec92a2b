package api_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/muster-registry/muster/api"
)

// Stay registered until the process is interrupted. Start `muster agent -dev` first.
func ExampleKeepAlive() {
	client, err := api.NewFromEnv()
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	alive := api.KeepAlive{
		Agent:   client.Agent(),
		Service: api.ServiceRegistration{Name: "web", ID: "web-8080", Port: 8080},
		TTL:     10 * time.Second,
		OnError: func(err error) { log.Print(err) },
	}
	if err := alive.Run(ctx); err != nil {
		log.Print(err)
	}
	// The instance is deregistered: now stop serving.
}

// Choose an instance for each request. Start `muster agent -dev` first.
func ExampleWatcher() {
	client, err := api.NewFromEnv()
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	web := client.Health().Watch(ctx, "web", api.Query{})
	defer web.Close()

	switch instance, err := web.Pick(ctx); {
	case errors.Is(err, api.ErrNoInstance):
		fmt.Println("web is down")
	case err != nil:
		fmt.Println("cannot tell:", err)
	default:
		fmt.Println("GET http://" + instance.HostPort())
	}
}
