package pebble

// Each message of a task changes a few sums, such as how many tasks are in a state. The
// writer remembers those, and a batch writes each of them once.

const maxSums = 8192

// add changes the sum that is kept under a key, and returns it.
func (t *txn) add(at []byte, change int64) int64 {
	sum, known := t.sums[string(at)]
	if !known {
		t.get(at, func(value *fields) { sum = int64(value.number()) })
	}
	if !known || change != 0 {
		key := string(at)
		t.sums[key], t.added[key] = sum+change, t.added[key]+change
	}
	return sum + change
}

func (t *txn) saveSums() {
	for at, change := range t.added {
		switch sum := t.sums[at]; {
		case change == 0:
		case sum == 0:
			t.delete([]byte(at), 8)
		default:
			t.put([]byte(at), appendNumbers(t.value[:0], uint64(sum)))
		}
	}
	if len(t.sums) > maxSums {
		clear(t.sums)
	}
}
