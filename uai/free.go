package uai

// FreeID returns the least ID from a number on that the registry has in no kind, and that is not
// one of the gateway's own. It reports false if there is none.
func (r *Registry) FreeID(from ID) (ID, bool) {
	id := firstFree(r.kinds[KindAny], from)
	return id, id <= MaxID
}
