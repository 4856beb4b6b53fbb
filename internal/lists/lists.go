// Package lists has the functions on slices that the standard library lacks. Only [AppendNew] may write to its argument's array.
package lists

import "slices"

// Map returns the result of convert for each item, or nil if there are no items.
func Map[In, Out any](items []In, convert func(In) Out) []Out {
	results := slices.Grow([]Out(nil), len(items))
	for _, item := range items {
		results = append(results, convert(item))
	}
	return results
}

// Filter returns the items that match, or nil if none does.
func Filter[T any](items []T, matches func(T) bool) (found []T) {
	for _, item := range items {
		if matches(item) {
			found = append(found, item)
		}
	}
	return found
}

// Find returns the first item that matches, and whether there is one.
func Find[T any](items []T, matches func(T) bool) (none T, found bool) {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		return items[i], true
	}
	return none, false
}

// First returns the first item that matches, or the zero value.
func First[T any](items []T, matches func(T) bool) T {
	item, _ := Find(items, matches)
	return item
}

// AppendNew appends the values that a list does not have yet.
func AppendNew[T comparable](list []T, values ...T) []T {
	for _, value := range values {
		if !slices.Contains(list, value) {
			list = append(list, value)
		}
	}
	return list
}
