package document

import (
	"regexp"
	"slices"
	"strings"
)

// setAside takes a member that has no field: the caller expects it, or it is an error.
func (d *decoder) setAside(member *Node, info *typeInfo) error {
	var block string
	for _, s := range d.path {
		if s.index < 0 {
			block += FoldKey(s.key) + "."
		}
	}
	known, key := slices.Clip(info.names), FoldKey(member.Key)
	for _, path := range d.asidePaths {
		cut := strings.LastIndexByte(path, '.') + 1
		if FoldKey(path[:cut]) != block {
			continue
		}
		if FoldKey(path[cut:]) == key {
			if member.Kind != Null {
				d.aside = append(d.aside, Aside{path, member})
			}
			return nil
		}
		known = append(known, path[cut:])
	}
	if len(known) == 0 {
		return d.fail(member, "unknown key %.64q", member.Key)
	}
	suggestion := nearest(key, known)
	if member.Key == strings.ToLower(member.Key) {
		suggestion = snakeCase(suggestion)
	}
	return d.fail(member, "unknown key %.64q; the nearest known key is %q", member.Key, suggestion)
}

func nearest(folded string, known []string) string {
	folded = folded[:min(len(folded), 64)] // the cost of a distance grows with the length
	return slices.MinFunc(known, func(a, b string) int {
		return distance(folded, FoldKey(a)) - distance(folded, FoldKey(b))
	})
}

// distance counts the insertions, deletions, replacements and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	cost := make([][]int, len(a)+1)
	for i := range cost {
		cost[i] = make([]int, len(b)+1)
		for j := range cost[i] {
			switch {
			case i == 0 || j == 0:
				cost[i][j] = i + j
			case a[i-1] == b[j-1]:
				cost[i][j] = cost[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				cost[i][j] = 1 + min(cost[i-1][j], cost[i][j-1], cost[i-2][j-2])
			default:
				cost[i][j] = 1 + min(cost[i-1][j], cost[i][j-1], cost[i-1][j-1])
			}
		}
	}
	return cost[len(a)][len(b)]
}

// wordEnd matches the last letter of a word in a Go name and what follows: "eI" in ServiceID, "SSk" in TLSSkip.
var wordEnd = regexp.MustCompile(`([a-z])([A-Z])|([A-Z])([A-Z][a-z])`)

func snakeCase(name string) string {
	return strings.ToLower(wordEnd.ReplaceAllString(name, "${1}${3}_${2}${4}"))
}
