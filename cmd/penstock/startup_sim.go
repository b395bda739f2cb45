//go:build sim

package main

// The simulator's times mean nothing, and take long to get.
const defaultTune = "off"

// warmUp would take it many minutes with a real model, so only tests turn it on.
var warmUp = false
