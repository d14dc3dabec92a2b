package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/agent/certs"
)

const maxCertificateDays = 36_500

var hostNamePattern = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)

func tlsCommand() *cli.Command {
	days := func(value int) cli.Flag {
		return &cli.IntFlag{Name: "days", Value: value, Usage: "the `NUMBER` of days for which it is valid", Validator: func(days int) error {
			if days < 1 || days > maxCertificateDays {
				return fmt.Errorf("give 1 to %d", maxCertificateDays)
			}
			return nil
		}}
	}
	hostName := func(name, value, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Value: value, Usage: usage, Validator: func(given string) error {
			if !hostNamePattern.MatchString(given) {
				return errors.New("use letters, digits, dashes and dots")
			}
			return nil
		}}
	}
	domain := func() cli.Flag { return hostName("domain", "consul", "the cluster's `DOMAIN`") }
	return &cli.Command{
		Name:  "tls",
		Usage: "Create a certificate authority and certificates",
		Description: `Files go to the current directory, and none is ever overwritten.

Examples:
  muster tls ca create
  muster tls cert create -server -dc=dc1`,
		Commands: []*cli.Command{
			{Name: "ca", Usage: "Create a certificate authority", Commands: []*cli.Command{{
				Name: "create", Usage: "Write DOMAIN-agent-ca.pem and its key", ArgValidator: noArguments, Action: createAuthority,
				Flags: []cli.Flag{
					days(1825), domain(), textFlag("common-name", "the authority's `NAME`"),
					&cli.BoolFlag{Name: "name-constraint", Usage: "let it vouch only for host names under the domain, and localhost"},
					listFlag("additional-name-constraint", "one more `DOMAIN` for -name-constraint"),
				},
			}}},
			{Name: "cert", Usage: "Create a certificate", Commands: []*cli.Command{{
				Name: "create", Usage: "Write DC-KIND-DOMAIN-N.pem and its key", ArgValidator: noArguments, Action: createCertificate,
				Flags: []cli.Flag{
					&cli.BoolFlag{Name: "server", Usage: "for a server"},
					&cli.BoolFlag{Name: "client", Usage: "for a client agent"},
					&cli.BoolFlag{Name: "cli", Usage: "for a caller of the HTTPS API"},
					days(365), domain(), hostName("dc", "dc1", "the `DATACENTER`"),
					hostName("node", "", "with -server, add the name `NODE`.server.DC.DOMAIN"),
					listFlag("additional-dnsname", "a host `NAME` besides localhost"),
					listFlag("additional-ipaddress", "an `ADDRESS` besides 127.0.0.1"),
					&cli.StringFlag{Name: "ca", Value: "#DOMAIN#-agent-ca.pem", Usage: "the authority's certificate `FILE`"},
					&cli.StringFlag{Name: "key", Value: "#DOMAIN#-agent-ca-key.pem", Usage: "the authority's key `FILE`"},
				},
			}}},
		},
	}
}

func validity(cmd *cli.Command) time.Duration { return time.Duration(cmd.Int("days")) * 24 * time.Hour }

func createAuthority(_ context.Context, cmd *cli.Command) error {
	domains := cmd.StringSlice("additional-name-constraint")
	if cmd.Bool("name-constraint") {
		domains = append(domains, cmd.String("domain"), "localhost")
	} else if len(domains) > 0 {
		return usageError(cmd, "-additional-name-constraint needs -name-constraint")
	}
	pair, err := certs.NewAuthority(cmd.String("common-name"), domains, validity(cmd))
	if err != nil {
		return err
	}
	return savePair(cmd, cmd.String("domain")+"-agent-ca", pair)
}

func createCertificate(_ context.Context, cmd *cli.Command) error {
	kinds := slices.DeleteFunc([]string{"server", "client", "cli"}, func(flag string) bool { return !cmd.Bool(flag) })
	if len(kinds) != 1 {
		return usageError(cmd, "give one of -server, -client and -cli")
	}
	kind, datacenter, domain := kinds[0], cmd.String("dc"), cmd.String("domain")
	subject, err := describeSubject(cmd, kind, kind+"."+datacenter+"."+domain)
	if err != nil {
		return err
	}
	certFile, keyFile := strings.ReplaceAll(cmd.String("ca"), "#DOMAIN#", domain), strings.ReplaceAll(cmd.String("key"), "#DOMAIN#", domain)
	authority, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return fmt.Errorf("load the authority from %s and %s: %w; run `muster tls ca create`, or give -ca and -key", certFile, keyFile, err)
	}
	pair, err := certs.Issue(authority, subject, validity(cmd))
	if err != nil {
		return fmt.Errorf("sign with %s: %w", certFile, err)
	}
	lines := []string{"==> Using " + certFile + " and " + keyFile}
	if kind == "server" {
		lines = slices.Insert(lines, 0, "==> WARNING: whoever holds a server's key can read every ACL token. Copy it to servers only.")
	}
	if err := printLines(cmd, lines); err != nil {
		return err
	}
	for n := 0; ; n++ {
		if err := savePair(cmd, fmt.Sprintf("%s-%s-%s-%d", datacenter, kind, domain, n), pair); !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
}

func describeSubject(cmd *cli.Command, kind, name string) (certs.Subject, error) {
	subject := certs.Subject{Names: []string{name, "localhost"}, Uses: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if kind != "cli" {
		subject.Addresses, subject.Uses = []net.IP{net.IPv4(127, 0, 0, 1)}, append(subject.Uses, x509.ExtKeyUsageServerAuth)
	}
	if node := cmd.String("node"); node != "" {
		if kind != "server" {
			return subject, usageError(cmd, "-node needs -server")
		}
		subject.Names = append(subject.Names, node+"."+name)
	}
	for _, host := range cmd.StringSlice("additional-dnsname") {
		host = strings.TrimSpace(host)
		if !hostNamePattern.MatchString(strings.TrimPrefix(host, "*.")) {
			return subject, fmt.Errorf("-additional-dnsname %q is not a host name; give the flag once for each", host)
		}
		subject.Names = append(subject.Names, host)
	}
	for _, text := range cmd.StringSlice("additional-ipaddress") {
		address := net.ParseIP(strings.TrimSpace(text))
		if address == nil {
			return subject, fmt.Errorf("-additional-ipaddress %q is not an IP address; give the flag once for each", text)
		}
		subject.Addresses = append(subject.Addresses, address)
	}
	return subject, nil
}

// savePair writes both files or neither.
func savePair(cmd *cli.Command, stem string, pair certs.Pair) error {
	certFile, keyFile := stem+".pem", stem+"-key.pem"
	if err := createFile(certFile, pair.Certificate, 0o644); err != nil {
		return err
	}
	if err := createFile(keyFile, pair.Key, 0o600); err != nil {
		return errors.Join(err, os.Remove(certFile))
	}
	return printLines(cmd, []string{"==> Saved " + certFile, "==> Saved " + keyFile})
}

func createFile(path string, content []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s: %w; move it away to make a new one", path, fs.ErrExist)
	} else if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
