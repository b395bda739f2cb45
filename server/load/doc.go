// Package load holds only tests: a server under bursts and soaks, and benchmarks of all that it does
// outside the kernels. Everything stays on loopback.
package load
