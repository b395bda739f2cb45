package params

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"
)

// maxUserBytes is how much of a user counts. Each variant hashes it, and a record keeps it.
const maxUserBytes = 1024

// UserOf takes any JSON value, as clients send all kinds. The number 7 is the user "7", and null is nobody.
func UserOf(value jsontext.Value) *string {
	if !isSet(value) {
		return nil
	}
	var user string
	if json.Unmarshal(value, &user, jsontext.AllowInvalidUTF8(true)) != nil {
		user = string(value)
	}
	return cutUser(user)
}

// cutUser makes a copy, which keeps no long text alive.
func cutUser(user string) *string {
	return new(strings.Clone(strings.ToValidUTF8(user[:min(len(user), maxUserBytes)], "")))
}
