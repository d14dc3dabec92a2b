package config

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/go-sockaddr/template"
)

// expand evaluates a go-sockaddr template, if text is one, and splits the result at spaces.
func (b *builder) expand(key, text string) []string {
	if !strings.Contains(text, "{{") {
		return strings.Fields(text)
	}
	result, err := template.Parse(text)
	if err != nil {
		b.fail(key, "%s", strings.Join(strings.Fields(err.Error()), " "))
	} else if strings.TrimSpace(result) == "" {
		b.fail(key, "the template %q matches no address of this machine", text)
	}
	return strings.Fields(result)
}

func (b *builder) parseIP(key, text string) netip.Addr {
	addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil {
		b.fail(key, "%q is not an IP address; give one with no port, or a go-sockaddr template", text)
	}
	return addr.Unmap()
}

// oneIP returns the address that a key names, or fallback if it is not set.
func (b *builder) oneIP(key, text string, fallback netip.Addr) netip.Addr {
	found := b.expand(key, text)
	if len(found) == 0 {
		return fallback
	}
	if len(found) > 1 {
		b.fail(key, "takes one address, but has %s", strings.Join(found, " and "))
	}
	return b.parseIP(key, found[0])
}

// reachableIP is oneIP for an address that others will dial.
func (b *builder) reachableIP(key, text string, fallback netip.Addr) netip.Addr {
	addr := b.oneIP(key, text, fallback)
	if addr.IsUnspecified() {
		b.fail(key, "other nodes cannot dial %s; give one of this machine's addresses", addr)
	}
	return addr
}

func (b *builder) networks(key string, given []netip.Prefix) []netip.Prefix {
	if slices.Contains(given, netip.Prefix{}) {
		b.fail(key, `has an empty entry; give networks such as "10.0.0.0/8"`)
	}
	return given
}

func (b *builder) addresses() {
	c, k := b.config, &b.keys
	c.BindAddr = b.oneIP("bind_addr", k.BindAddr, c.BindAddr)
	if b.oneIP("serf_lan", k.SerfBindAddr, c.BindAddr) != c.BindAddr {
		b.fail("serf_lan", "gossip cannot listen apart from RPC; remove it, or set bind_addr to the same address")
	}
	set(&c.SerfPort, k.Ports.SerfLAN)
	set(&c.ServerPort, k.Ports.Server)

	c.AdvertiseAddr = b.reachableIP("advertise_addr", k.AdvertiseAddr, netip.Addr{})
	switch {
	case c.AdvertiseAddr.IsValid():
	case !c.BindAddr.IsUnspecified():
		c.AdvertiseAddr = c.BindAddr
	case !b.partial:
		own, err := machineAddresses()
		if err == nil {
			c.AdvertiseAddr, err = pickAdvertise(c.BindAddr, own)
		}
		if err != nil {
			b.fail("advertise_addr", "not set, and %w; give -bind or -advertise", err)
		}
	}

	c.TaggedAddresses = map[string]string{}
	maps.Copy(c.TaggedAddresses, k.TaggedAddresses)
	b.tagAddresses("lan", "advertise_addr", c.AdvertiseAddr, k.AdvertiseAddrIPv4, k.AdvertiseAddrIPv6)
	wan := b.reachableIP("advertise_addr_wan", k.AdvertiseAddrWAN, c.AdvertiseAddr)
	b.tagAddresses("wan", "advertise_addr_wan", wan, k.AdvertiseAddrWANIPv4, k.AdvertiseAddrWANIPv6)
}

// tagAddresses fills a tag and its _ipv4 and _ipv6 forms, where tagged_addresses has not.
func (b *builder) tagAddresses(tag, key string, main netip.Addr, ipv4, ipv6 string) {
	add := func(tag string, addr netip.Addr) {
		if addr.IsValid() && b.config.TaggedAddresses[tag] == "" {
			b.config.TaggedAddresses[tag] = addr.String()
		}
	}
	add(tag, main)
	for _, family := range []struct {
		suffix, text string
		holds        func(netip.Addr) bool
	}{{"_ipv4", ipv4, netip.Addr.Is4}, {"_ipv6", ipv6, netip.Addr.Is6}} {
		if addr := b.reachableIP(key+family.suffix, family.text, main); family.holds(addr) {
			add(tag+family.suffix, addr)
		} else if family.text != "" {
			b.fail(key+family.suffix, "%s is of the other IP version", addr)
		}
	}
}

// machineAddresses lists the addresses of the interfaces that are up, loopback aside.
func machineAddresses() ([]netip.Addr, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("the network interfaces cannot be listed: %w", err)
	}
	var all []netip.Addr
	for _, iface := range interfaces {
		if iface.Flags&net.FlagUp == 0 || iface.Flags&net.FlagLoopback != 0 {
			continue
		}
		addrs, err := iface.Addrs()
		if err != nil {
			return nil, fmt.Errorf("the addresses of %s cannot be listed: %w", iface.Name, err)
		}
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				all = append(all, prefix.Addr())
			}
		}
	}
	return all, nil
}

// sharedSpace is carrier-grade NAT's range, which clouds and overlay networks use as a private one.
var sharedSpace = netip.MustParsePrefix("100.64.0.0/10")

// pickAdvertise returns the one private IPv4 address for a bind of 0.0.0.0, or the one public IPv6 address for ::.
func pickAdvertise(bind netip.Addr, own []netip.Addr) (netip.Addr, error) {
	kind, fits := "private IPv4", func(a netip.Addr) bool { return a.Is4() && (a.IsPrivate() || sharedSpace.Contains(a)) }
	if bind.Is6() {
		kind, fits = "public IPv6", func(a netip.Addr) bool { return a.Is6() && a.IsGlobalUnicast() && !a.IsPrivate() }
	}
	var found []netip.Addr
	for _, addr := range own {
		if fits(addr) && !slices.Contains(found, addr) {
			found = append(found, addr)
		}
	}
	switch len(found) {
	case 0:
		return netip.Addr{}, fmt.Errorf("this machine has no %s address", kind)
	case 1:
		return found[0], nil
	default:
		return netip.Addr{}, fmt.Errorf("this machine has several %s addresses %v", kind, found)
	}
}
