//go:build linux

package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// longestWait is how long any other traffic may stand still beside a noisy agent, or half
	// of the noise if that is more. On a slow machine both take longer.
	longestWait = 8 * time.Second

	// memoryLimit is every gateway's limits.memory. mostResident adds room for the program, the
	// store's cache and garbage.
	memoryLimit  = 32 << 20
	mostResident = 450 << 20
)

// A service is how a gateway has served some kinds of traffic for a while. It reads no clock itself.
type service struct {
	traffic  map[string]*progress // by name
	elapsed  time.Duration
	resident int64 // the most
}

// progress is that of one kind of traffic.
type progress struct {
	first, count int           // how much had been served at the start, and by now
	since        time.Duration // when that last rose
	longest      time.Duration // between two rises, or before the first or after the last
}

func newService() *service { return &service{traffic: map[string]*progress{}} }

// note takes how much of each kind of traffic has been served by some time.
func (s *service) note(at time.Duration, served map[string]int, resident int64) {
	s.elapsed, s.resident = at, max(s.resident, resident)
	for name, count := range served {
		if s.traffic[name] == nil {
			s.traffic[name] = &progress{first: count, count: count}
		}
		p := s.traffic[name]
		p.longest = max(p.longest, at-p.since)
		if count > p.count {
			p.count, p.since = count, at
		}
	}
}

// check returns every way in which the service fell short.
func (s *service) check() error {
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(s.traffic)) {
		switch p := s.traffic[name]; {
		case p.count == p.first:
			faults = append(faults, fmt.Errorf("violation: starved: %s got nothing in %s", name, s.elapsed.Round(time.Millisecond)))
		case p.longest > max(longestWait, s.elapsed/2):
			faults = append(faults, fmt.Errorf("violation: starved: %s stood still for %s", name, p.longest.Round(time.Millisecond)))
		}
	}
	if s.resident > mostResident {
		faults = append(faults, fmt.Errorf("violation: swollen: the gateway had %d MiB resident, past %d", s.resident>>20, mostResident>>20))
	}
	return errors.Join(faults...)
}

func (s *service) String() string {
	var longest time.Duration
	for _, p := range s.traffic {
		longest = max(longest, p.longest)
	}
	return fmt.Sprintf("in %s the others waited at most %s, and the gateway had up to %d MiB resident",
		s.elapsed.Round(time.Millisecond), longest.Round(time.Millisecond), s.resident>>20)
}
