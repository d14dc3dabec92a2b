// Package compat holds only tests. They run programs and libraries that were written for Consul,
// unmodified, against a real Muster cluster.
//
// The tests of Prometheus and Traefik are skipped unless those are on the PATH.
package compat
