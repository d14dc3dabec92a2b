package api_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/muster-registry/muster/api"
)

// Register an instance, send its first heartbeat, and find the ones that pass.
func Example() {
	ctx := context.Background()
	client, err := api.NewFromEnv()
	if err != nil {
		log.Fatal(err)
	}
	err = client.Agent().RegisterService(ctx, api.ServiceRegistration{
		Name:  "web",
		Port:  8080,
		Check: &api.CheckRegistration{TTL: api.Duration(10 * time.Second)},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := client.Agent().Pass(ctx, "service:web", "ready"); err != nil {
		log.Fatal(err)
	}
	instances, _, err := client.Health().Service(ctx, "web", api.Query{Passing: true})
	if err != nil {
		log.Fatal(err)
	}
	for _, instance := range instances {
		fmt.Println(instance.Node.Address, instance.Service.Port)
	}
}
