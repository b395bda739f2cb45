//go:build !sim

package main

const defaultTune = "auto"
