package compat

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"github.com/muster-registry/muster/agent/agenttest"
)

func TestMain(m *testing.M) {
	// Consul's clients would take a developer's own address, token and certificates from these.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "CONSUL_") {
			if err := os.Unsetenv(name); err != nil {
				panic(err)
			}
		}
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func clientOf(t *testing.T, node *agenttest.Node, token string) *consul.Client {
	t.Helper()
	client, err := consul.NewClient(&consul.Config{Address: node.URL, Token: token})
	must(t, err)
	return client
}

// instance is one of the service "web", with a passing TTL check whose ID is "service:"+id.
func instance(id string) *consul.AgentServiceRegistration {
	return &consul.AgentServiceRegistration{
		ID: id, Name: "web", Port: 80, Check: &consul.AgentServiceCheck{TTL: "1h", Status: consul.HealthPassing},
	}
}

// instanceAt is an instance that a test's own listener serves.
func instanceAt(id string, listener net.Listener) *consul.AgentServiceRegistration {
	service, address := instance(id), listener.Addr().(*net.TCPAddr)
	service.Address, service.Port = address.IP.String(), address.Port
	return service
}

// expire makes an instance fail as a dead one does: its TTL runs out.
func expire(t *testing.T, client *consul.Client, service *consul.AgentServiceRegistration) {
	t.Helper()
	service.Check.TTL = "200ms"
	must(t, client.Agent().ServiceRegister(service))
}

func idsOf(entries []*consul.ServiceEntry) string {
	var ids []string
	for _, entry := range entries {
		ids = append(ids, entry.Service.ID)
	}
	return strings.Join(ids, " ")
}

func needProgram(t *testing.T, name string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		t.Skipf("%s is not on the PATH; .ci/run installs it", name)
	}
}

// startProgram runs a program until the test ends, in a directory where config.yml holds config.
func startProgram(t *testing.T, config, name string, args ...string) {
	t.Helper()
	var output bytes.Buffer
	program := exec.CommandContext(t.Context(), name, args...)
	program.Dir, program.Stdout, program.Stderr = t.TempDir(), &output, &output
	must(t, os.WriteFile(filepath.Join(program.Dir, "config.yml"), []byte(config), 0o600))
	must(t, program.Start())
	t.Cleanup(func() {
		if err := program.Wait(); t.Failed() {
			t.Logf("%s ended with %v, and wrote:\n%s", name, err, &output)
		}
	})
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	return listener.Addr().String()
}

// fetch returns the body of a 200, and "" for any other outcome.
func fetch(url string) string {
	response, err := http.Get(url)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return ""
	}
	return string(body)
}
