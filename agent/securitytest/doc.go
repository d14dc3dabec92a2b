// Package securitytest holds only tests: those of ACLs, TLS, gossip keys and limits on a real cluster.
package securitytest
