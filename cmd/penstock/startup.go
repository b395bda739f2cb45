//go:build !sim

package main

const defaultTune = "auto"

// warmUp says that serve runs some steps on a GPU before it is ready.
const warmUp = true
