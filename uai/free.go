package uai

// FreeID returns the least ID from a number on that the registry has in no kind, and that is not
// one of the gateway's own. It reports false if there is none.
func (r *Registry) FreeID(from ID) (ID, bool) {
	for from <= MaxID {
		switch used := find(r.kinds[KindAny], from); {
		case used != nil:
			from = used.to + 1
		case from.Reserved():
			from = lastReserved + 1
		default:
			return from, true
		}
	}
	return 0, false
}
