package ptxsim

import "math/bits"

// bankConflicts counts the extra passes that an access needs. One pass serves 128 bytes from 32 four-byte banks, so
// 8- and 16-byte accesses go by half and quarter warps. Lanes that want the same word share it.
func bankConflicts(addresses *[warpSize]uint32, active mask, size uint32) (extra int64) {
	shift := bits.TrailingZeros32(max(size, 4))
	width := 128 >> shift // both the lanes in a pass, and the units of that size in a row of banks
	for first := 0; first < warpSize; first += width {
		pass := active & (allLanes >> (warpSize - width) << first)
		var banks mask
		for _, address := range addresses[first : first+width] {
			banks |= 1 << (address % 128 >> (shift & 31) & 31)
		}
		if pass != 0 && banks.count() < width {
			extra += deepestBank(addresses, pass, shift) - 1
		}
	}
	return extra
}

// deepestBank is the most different units of 1<<shift bytes that the lanes want from one bank.
func deepestBank(addresses *[warpSize]uint32, pass mask, shift int) (deepest int64) {
	var wanted [warpSize]mask // by bank: a lane for each different unit
	for lane := range pass.each {
		bank, isNew := &wanted[addresses[lane]%128>>shift], true
		for other := range bank.each {
			isNew = isNew && addresses[other]>>shift != addresses[lane]>>shift
		}
		*bank |= bit(isNew) << lane
		deepest = max(deepest, int64(bank.count()))
	}
	return deepest
}
