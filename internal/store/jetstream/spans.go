package jetstream

import (
	"slices"
	"sort"
)

// A span is the numbers from one to another, both included.
type span struct{ from, to uint64 }

// spans are a set of numbers, in order and apart from each other.
type spans []span

func (s *spans) code(c *coder) {
	var last uint64
	list(c, s, func(each *span, c *coder) {
		gap, length := each.from-last, each.to-each.from
		number(c, &gap)
		if number(c, &length); c.reading {
			*each = span{last + gap, last + gap + length}
		}
		last = each.to
	})
}

// reaching returns the index of the first span that does not end before n.
func (s spans) reaching(n uint64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].to >= n })
}

// skip returns the first number from n on that is not in the set.
func (s spans) skip(n uint64) uint64 {
	if i := s.reaching(n); i < len(s) && s[i].from <= n {
		return s[i].to + 1
	}
	return n
}

func (s spans) has(n uint64) bool { return s.skip(n) != n }

// add takes a span that starts above 0.
func (s *spans) add(more span) {
	i := s.reaching(more.from - 1)
	j := i
	for ; j < len(*s) && (*s)[j].from <= more.to+1; j++ {
		more = span{min(more.from, (*s)[j].from), max(more.to, (*s)[j].to)}
	}
	*s = slices.Replace(*s, i, j, more)
}

// remove takes a span that lies within one of the set's.
func (s *spans) remove(part span) {
	i := s.reaching(part.from)
	rest := []span{{(*s)[i].from, part.from - 1}, {part.to + 1, (*s)[i].to}}
	*s = slices.Replace(*s, i, i+1, slices.DeleteFunc(rest, func(r span) bool { return r.from > r.to })...)
}
