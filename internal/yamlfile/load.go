package yamlfile

import "reflect"

// Load is [Parse] and [File.Decode] for a file that may be very long, or one of very many. long
// is the key of the list that may have most of it. The place that it returns serves only for
// errors, and allows no insertion.
func Load[T any](name string, data []byte, v *T, long string, mayBeBlank ...string) (Place, error) {
	text, _, err := normalize(name, data)
	if err != nil {
		return Place{}, err
	}
	r, decoded := newPlainReader(text), *v
	if root, ok := r.document(); ok && r.decode(&root, reflect.ValueOf(&decoded).Elem()) {
		*v = decoded
		return topOf(name, root, nil), nil
	}

	l := &longList{reader: r}
	var field, all reflect.Value
	if index, has := fieldsOf(reflect.TypeFor[T]())[long]; has {
		l, field = findLongList(text, long), reflect.ValueOf(v).Elem().FieldByIndex(index)
		all = l.decodeTaken(field.Type())
	}
	f, root, err := l.parseRest(name)
	if err != nil {
		return Place{}, err
	}
	top := topOf(name, root, nil)
	if err := f.decode(v, top, root, mayBeBlank); err != nil {
		return Place{}, err
	}
	if l.anyTaken() {
		l.fillIn(all, field)
		field.Set(all)
	}
	return top, nil
}

// decodeTaken returns a slice with a place for each item. An item that it cannot decode is left
// to the library, which says why.
func (l *longList) decodeTaken(slice reflect.Type) reflect.Value {
	all := reflect.MakeSlice(slice, len(l.items), len(l.items))
	for i := range l.items {
		item := &l.items[i]
		item.taken = item.taken && l.reader.decode(&item.value, all.Index(i))
	}
	return all
}

// fillIn puts the items that the library has decoded into their places among all.
func (l *longList) fillIn(all, left reflect.Value) {
	next := 0
	for i, item := range l.items {
		if !item.taken {
			all.Index(i).Set(left.Index(next))
			next++
		}
	}
}

// loadValues is [Load] without a struct.
func loadValues(name string, data []byte, long string) (value, error) {
	text, _, err := normalize(name, data)
	if err != nil {
		return value{}, err
	}
	if root, ok := newPlainReader(text).document(); ok {
		return root, nil
	}
	_, root, err := findLongList(text, long).parseRest(name)
	return root, err
}
