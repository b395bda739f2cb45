package formatter

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"strings"
	"unicode/utf8"
)

// search looks for the point at which to cut one section. Cut point 0 leaves the section as it is, and is known to
// fit. Each higher point keeps more, in turns or in bytes. Tokens merge across the borders of blocks, so a point is
// measured by tokenizing the whole document.
type search struct {
	truncator      *truncator
	section        int
	last           int                     // the point that keeps everything
	tokensPerPoint float64                 // a first guess
	blocks         func(point int) []block // what the section holds when it is cut at point
	measured       map[int]encoded         // past maxMeasuredBytes, only their sizes
	held           int
}

func (t *truncator) newSearch(section, last int, tokensPerPoint float64, blocks func(point int) []block) *search {
	return &search{t, section, last, tokensPerPoint, blocks, map[int]encoded{0: t.kept}, 0}
}

// at returns the document as cut at point.
func (s *search) at(point int) encoded {
	if _, ok := s.measured[point]; !ok {
		t := s.truncator.try(s.section, s.blocks(point))
		if s.held += len(t.Text); s.held > maxMeasuredBytes {
			t = encoded{size: t.size}
		}
		s.measured[point] = t
	}
	return s.measured[point]
}

// cutAt ends the search, and gives the truncator the section as cut at point.
func (s *search) cutAt(point int) {
	if point == 0 {
		return
	}
	t := s.truncator
	if t.outline[s.section], t.kept = s.blocks(point), s.at(point); t.kept.IDs == nil {
		t.kept = t.try(s.section, t.outline[s.section])
	}
}

// highest returns a point that has at most limit tokens while the next point has more, or else 0.
func (s *search) highest(limit int) int {
	low, high := 0, s.last+1
	for point, text := range s.measured {
		if text.size > limit {
			high = min(high, point)
		}
	}
	for point := range s.measured {
		if point < high {
			low = max(low, point)
		}
	}
	// Interpolation needs few tries if tokens are evenly spread. Doubling and bisection bound the worst case.
	const interpolations = 4
	for try := 0; high-low > 1; try++ {
		point := min((low+high)/2, 2*low+1)
		if try < interpolations || try%2 == 1 {
			point = s.interpolate(low, high, limit)
		}
		if s.at(point).size <= limit {
			low = point
		} else {
			high = point
		}
	}
	return low
}

// interpolate guesses the point between low and high at which the size passes limit.
func (s *search) interpolate(low, high, limit int) int {
	slope := s.tokensPerPoint
	if high <= s.last {
		slope = float64(s.at(high).size-s.at(low).size) / float64(high-low)
	} else if low > 0 {
		slope = float64(s.at(low).size-s.at(0).size) / float64(low)
	}
	points := (float64(limit-s.at(low).size) + 0.5) / max(slope, 1e-9)
	return low + int(min(max(math.Round(points), 1), float64(high-low-1)))
}

// anchorSteps is how many truncation steps below the limit an anchor may lie. By default that is the whole budget.
const anchorSteps = 3

// stable returns a point that the conversation's next requests are likely to choose too, so that they hit the prefix
// cache. It fits and wastes at most the truncation step; if no point does, it is the highest that fits.
//
// The point of lowest hash is an anchor. As in content-defined chunking, a hash depends only on the text at the cut, so
// the anchor stays until it stops fitting or a lower hash comes into range. As in a mod-minimizer, the cut is a whole
// number of steps from the anchor, so that meanwhile it moves as seldom as it can: by a full step each time.
func (s *search) stable(hashAt func(point int) uint64) int {
	hash := func(point int) uint64 {
		if !s.truncator.spend(hashSteps) {
			return 0
		}
		return hashAt(point)
	}
	limit, step := s.truncator.limit, s.truncator.step
	highest := s.highest(limit)
	if step == 0 || s.at(highest).size < limit-step {
		return highest
	}
	tooLow := s.highest(limit - step - 1)
	best := lowestHash(hash, s.highest(limit-anchorSteps*step), highest)
	for best <= tooLow && best < highest {
		next := s.highest(s.at(best).size + step + 1)
		for next > best && hash(next) >= lastResort {
			next--
		}
		if next <= best {
			next = lowestHash(hash, tooLow, highest)
		}
		best = next
	}
	// More text can take fewer tokens, so even a point inside the range may have a size outside it.
	if size := s.at(best).size; size > limit || size < limit-step {
		return highest
	}
	return best
}

// lowestHash chooses among the points above low, up to high. Of equals, or of none, it takes the highest.
func lowestHash(hash func(point int) uint64, low, high int) int {
	best, lowest := high, uint64(math.MaxUint64)
	for point := high; point > low && lowest > 0; point-- {
		if h := hash(point); h < lowest {
			best, lowest = point, h
		}
	}
	return best
}

const (
	hashedBytes = 64
	hashedTurns = 4
	// lastResort is set in the hash of a poor cut point, which then loses to every other.
	lastResort = 1 << 63
)

// hashText has no seed, so that every replica cuts a conversation at the same point.
func hashText(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

// hashBeforeTurn hashes the cut point before turns[0]. The later turns may not exist yet, so they fill only the low
// bits, where they break ties between equal messages such as "go on". A missing one loses the tie.
func hashBeforeTurn(turns []block) (hash uint64) {
	const bits = 64 / hashedTurns
	turns = turns[:min(len(turns), hashedTurns)]
	hash = math.MaxUint64 >> (bits * len(turns))
	for i, turn := range turns {
		content := prefix(turn.value, hashedBytes) + suffix(turn.value, hashedBytes)
		hash |= hashText(content) >> (64 - bits) << (64 - bits*(i+1))
	}
	return hash >> 1
}

// hashInText hashes the cut point before text[at]. The cut is between words if the dropped byte next to it is a space.
func hashInText(text string, at, dropped int) uint64 {
	if at < len(text) && !utf8.RuneStart(text[at]) {
		return math.MaxUint64
	}
	hash := hashText(text[max(at-hashedBytes/2, 0):min(at+hashedBytes/2, len(text))]) >> 1
	if dropped < 0 || dropped >= len(text) || strings.IndexByte(" \t\r\n", text[dropped]) < 0 {
		hash |= lastResort
	}
	return hash
}
