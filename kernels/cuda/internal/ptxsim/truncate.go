package ptxsim

import (
	"math"
	"math/bits"
)

// Precision is how many bits below the leading one tensor cores keep as they add.
type Precision int

const (
	halfPrecision Precision = 24 // for BF16 and F16
	// FP8Precision is for E4M3.
	FP8Precision Precision = 13
)

// truncatedTerms is how many products are added at once.
const truncatedTerms = 16

// Dot adds the products of x and y to a sum as tensor cores do. Sixteen products at a time and the sum are aligned
// to the largest of them, and whatever falls below the precision is dropped, from each and then from their total.
func (p Precision) Dot(sum float32, x, y []float32) float32 {
	for ; len(x) >= truncatedTerms; x, y = x[truncatedTerms:], y[truncatedTerms:] {
		sum = p.add(sum, (*[truncatedTerms]float32)(x), (*[truncatedTerms]float32)(y))
	}
	var restOfX, restOfY [truncatedTerms]float32
	copy(restOfY[:copy(restOfX[:], x)], y)
	return p.add(sum, &restOfX, &restOfY)
}

func (p Precision) add(sum float32, x, y *[truncatedTerms]float32) float32 {
	var products [truncatedTerms]float32
	largest := math.Float32bits(sum) << 1 // without its sign, so that the exponent is the top byte
	for k := range products {
		products[k] = x[k] * y[k]
		largest = max(largest, math.Float32bits(products[k])<<1)
	}
	exponent := int(largest>>24) - 127
	last := exponent - int(p)          // the exponent of the last bit kept
	if exponent > 127 || last < -126 { // not finite, or too small for float32 to scale
		for _, product := range products {
			sum += product
		}
		return sum
	}
	scale := powerOfTwo(-last)
	total := int32(sum * scale)
	for _, product := range products {
		total += int32(product * scale)
	}
	// The total also has to fit the 24 significant bits of float32.
	dropped := uint(1) << max(bits.Len32(uint32(max(total, -total)))-min(int(p)+1, 24), 0)
	if total < 0 {
		total += int32(dropped - 1)
	}
	return float32(total&^int32(dropped-1)) * powerOfTwo(last)
}

func powerOfTwo(exponent int) float32 { return math.Float32frombits(uint32(exponent+127) << 23) }

// addTruncated adds the products of two tiles of A and one of B to an mma's sums.
func (p Precision) addTruncated(sums *[4][warpSize]float32, upper, lower, columns *tile) {
	for column := range uint(8) {
		for r := range uint(8) {
			above, below := &sums[column%2][4*r+column/2], &sums[column%2+2][4*r+column/2]
			*above, *below = p.add(*above, &upper[r], &columns[column]), p.add(*below, &lower[r], &columns[column])
		}
	}
}
