package tokenizer

// A byte-level vocabulary spells each byte as a printable letter: the byte's own Latin-1 character
// where that is visible, and otherwise the next one from U+0100.
const (
	lowLetters    = 0x100             // stand for 0x00 to 0x20
	middleLetters = lowLetters + 0x21 // stand for 0x7F to 0xA0
	hyphenLetter  = middleLetters + 0x22
	softHyphen    = 0xAD
	alphabetEnd   = hyphenLetter + 1
)

func byteToLetter(b byte) rune {
	switch {
	case b <= 0x20:
		return lowLetters + rune(b)
	case b >= 0x7F && b <= 0xA0:
		return middleLetters + rune(b-0x7F)
	case b == softHyphen:
		return hyphenLetter
	}
	return rune(b)
}

func letterToByte(r rune) (b byte, ok bool) {
	switch {
	case r < lowLetters:
		return byte(r), byteToLetter(byte(r)) == r
	case r < middleLetters:
		return byte(r - lowLetters), true
	case r < hyphenLetter:
		return byte(r-middleLetters) + 0x7F, true
	}
	return softHyphen, r == hyphenLetter
}
