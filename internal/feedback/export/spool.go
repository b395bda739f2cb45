package export

import (
	"fmt"
	"os"
)

// spool keeps texts on disk, in a file that has no name and that only its owner could ever open.
type spool struct {
	file *os.File // nil until it is needed
	size int64
}

// span is where a text is in the spool.
type span struct{ offset, length int64 }

func (s *spool) put(text string) (_ span, err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "penstock-export-"); err == nil {
			err = os.Remove(s.file.Name())
		}
	}
	if err == nil {
		_, err = s.file.WriteString(text)
	}
	if err != nil {
		return span{}, fmt.Errorf("cannot keep a reply until its rival is read: %w; set TMPDIR to a folder with room", err)
	}
	at := span{s.size, int64(len(text))}
	s.size += at.length
	return at, nil
}

func (s *spool) get(at span) (string, error) {
	text := make([]byte, at.length)
	_, err := s.file.ReadAt(text, at.offset)
	return string(text), err
}

func (s *spool) close() {
	if s.file != nil {
		s.file.Close()
	}
}
