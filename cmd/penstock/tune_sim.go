//go:build sim

package main

// The simulator's times mean nothing, and take long to get.
const defaultTune = "off"
