package gateway

import "slices"

// settleClashes gives a fault to each file that claims what another has. A name, ID or identity
// stays with the file that has it in force, unless that gives it up. Of several that claim
// one that is free, it goes to the one that the store knows, or else to none.
func (d *agentsDir) settleClashes(files []*agentFile) {
	// Entries in force have no clash among themselves, so only what a changed file claims can have one.
	holders, claimants := map[uniqueValue]*agentFile{}, map[uniqueValue][]*agentFile{}
	for _, f := range files {
		if f.fault == nil && f.next != f.kept {
			for _, value := range f.next.values {
				claimants[value] = nil
			}
		}
	}
	var fallen []*agentFile // whose entries in force take back what they have
	for _, f := range files {
		if f.kept != nil {
			for _, value := range f.kept.values {
				if _, claimed := claimants[value]; claimed {
					holders[value] = f
				}
			}
		}
		if f.fault != nil {
			fallen = append(fallen, f)
			continue
		}
		for _, value := range f.next.values {
			if rivals, claimed := claimants[value]; claimed {
				claimants[value] = append(rivals, f)
			}
		}
	}
	for value, rivals := range claimants {
		if len(rivals) > 1 && holders[value] == nil {
			holders[value] = d.onlySeated(rivals)
		}
	}
	lose := func(f *agentFile, value uniqueValue, winner *entry) {
		if f.fault == nil {
			f.fault = d.claimOf(&f.next.agent, value).clash(winner.agent.Name, winner.agent.File())
			fallen = append(fallen, f)
		}
	}
	for _, f := range files {
		if f.fault != nil {
			continue
		}
		for _, value := range f.next.values {
			rivals := claimants[value]
			if len(rivals) > 1 && holders[value] != f {
				rival := rivals[slices.IndexFunc(rivals, func(other *agentFile) bool { return other != f })]
				lose(f, value, rival.next)
			}
		}
	}
	for i := 0; i < len(fallen); i++ { // which grows
		if kept := fallen[i].kept; kept != nil {
			for _, value := range kept.values {
				for _, f := range claimants[value] {
					lose(f, value, kept)
				}
			}
		}
	}
}

// claimOf finds out again where an agent has a value, which would take much memory to keep for all.
func (d *agentsDir) claimOf(a *Agent, value uniqueValue) claim {
	c := newChecker(d.main)
	c.checkAgent(a)
	return c.claims[slices.IndexFunc(c.claims, func(c claim) bool { return c.uniqueValue == value })]
}
