package tokenizer

// The ByteLevel alphabet spells each byte as a printable character: the byte's Latin-1 character if that is visible,
// and otherwise the next unused one from U+0100 on.
const (
	lowChars    = 0x100           // stand for 0x00 to 0x20
	middleChars = lowChars + 0x21 // stand for 0x7F to 0xA0
	hyphenChar  = middleChars + 0x22
	softHyphen  = 0xAD
	alphabetEnd = hyphenChar + 1
)

func byteToChar(b byte) rune {
	switch {
	case b <= 0x20:
		return lowChars + rune(b)
	case b >= 0x7F && b <= 0xA0:
		return middleChars + rune(b-0x7F)
	case b == softHyphen:
		return hyphenChar
	}
	return rune(b)
}

func charToByte(r rune) (b byte, ok bool) {
	switch {
	case r < lowChars:
		return byte(r), byteToChar(byte(r)) == r
	case r < middleChars:
		return byte(r - lowChars), true
	case r < hyphenChar:
		return byte(r-middleChars) + 0x7F, true
	}
	return softHyphen, r == hyphenChar
}
