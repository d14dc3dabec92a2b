package main

import (
	"crypto/tls"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
)

func TestTLSCommands(t *testing.T) {
	t.Chdir(t.TempDir())
	expectFailure(t, 1, "muster tls ca create", "tls", "cert", "create", "-cli")
	expectOutput(t, "==> Saved consul-agent-ca.pem\n==> Saved consul-agent-ca-key.pem\n", "tls", "ca", "create", "-name-constraint")
	for line, words := range map[string]string{
		"ca create":                "already exists",
		"ca create -domain=../x":   "-domain",
		"cert create":              "give one of",
		"cert create -cli -days=0": "-days",
		"cert create -cli -node=a": "needs -server",
		"cert create -server -cli": "give one of",
		"cert create -cli -dc=a/b": "-dc",

		"cert create -cli -additional-ipaddress=x":         "not an IP address",
		"cert create -cli -additional-dnsname=a,b":         "not a host name",
		"cert create -cli -additional-dnsname=example.org": "not permitted",
	} {
		expectFailure(t, 1, words, strings.Fields("tls "+line)...)
	}

	for _, made := range []struct{ flags, stem, names string }{
		{"-server", "dc1-server-consul-0", "[server.dc1.consul localhost] [127.0.0.1]"},
		{"-server -node=a -additional-ipaddress=::1", "dc1-server-consul-1", "[server.dc1.consul localhost a.server.dc1.consul] [127.0.0.1 ::1]"},
		{"-client -dc=west -additional-dnsname=b.consul", "west-client-consul-0", "[client.west.consul localhost b.consul] [127.0.0.1]"},
		{"-cli", "dc1-cli-consul-0", "[cli.dc1.consul localhost] []"},
	} {
		_, stderr, _ := runMuster(t, strings.Fields("tls cert create "+made.flags)...)
		pair, err := tls.LoadX509KeyPair(made.stem+".pem", made.stem+"-key.pem")
		if err != nil {
			t.Fatalf("%s: %v %s", made.flags, err, stderr)
		}
		if got := fmt.Sprint(pair.Leaf.DNSNames, pair.Leaf.IPAddresses); got != made.names {
			t.Errorf("%s: got %s, want %s", made.flags, got, made.names)
		}
		if info, err := os.Stat(made.stem + "-key.pem"); err != nil || runtime.GOOS != "windows" && info.Mode() != 0o600 {
			t.Errorf("%s: the key is %v, %v", made.flags, info, err)
		}
	}
}
