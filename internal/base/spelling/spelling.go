// Package spelling finds the name that a misspelt one was meant to be.
package spelling

import "strings"

// Fold gives a name without its case, underscores and dashes.
func Fold(name string) string {
	return strings.ToLower(strings.ReplaceAll(strings.ReplaceAll(name, "_", ""), "-", ""))
}

// Nearest gives the closest of the names, or "" if none is within one edit for every four letters. Case and separators
// are ignored.
func Nearest(word string, names []string) (nearest string) {
	fold := func(s string) string { return Fold(strings.ReplaceAll(s, " ", "")) }
	word = fold(word)
	least := 1 + max(1, len(word)/4)
	for _, name := range names {
		if other := fold(name); len(word) < len(other)+least {
			if d := distance(word, other); d < least {
				nearest, least = name, d
			}
		}
	}
	return nearest
}

// distance counts the bytes to insert, delete, change or swap to turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j-1], d[i-1][j], d[i][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
