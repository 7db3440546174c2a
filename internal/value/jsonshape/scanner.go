package jsonshape

// scanner moves through JSON without validating it, which the decoder does
// afterwards. On any input it stays in bounds and never moves back.
type scanner struct {
	data []byte
	pos  int // It is at most len(data).
}

// peek skips whitespace and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.pos < len(s.data); s.pos++ {
		if b := s.data[s.pos]; b > ' ' {
			return b
		}
	}
	return 0
}

// take moves past b if that is the next byte after any whitespace.
func (s *scanner) take(b byte) bool {
	if s.peek() != b {
		return false
	}
	s.pos++
	return true
}

// takeText moves past text if the rest starts with it.
func (s *scanner) takeText(text string) bool {
	rest := s.data[s.pos:]
	if len(rest) < len(text) || string(rest[:len(text)]) != text {
		return false
	}
	s.pos += len(text)
	return true
}

// takeKey moves past a member's name and its colon. It returns the name with
// its quotes, or nil if there is none.
func (s *scanner) takeKey() []byte {
	if s.peek() != '"' {
		return nil
	}
	start := s.pos
	s.skipString()
	key := s.data[start:s.pos]
	if !s.take(':') {
		return nil
	}
	return key
}

// skipString moves past the string whose opening quote is the next byte.
func (s *scanner) skipString() {
	data := s.data
	for i := s.pos + 1; i < len(data); i++ {
		switch data[i] {
		case '"':
			s.pos = i + 1
			return
		case '\\':
			i++
		}
	}
	s.pos = len(data)
}

// skipValue moves past the value whose first byte peek has returned.
func (s *scanner) skipValue(first byte) {
	switch first {
	case '"':
		s.skipString()
	case '{', '[':
		s.skipContainer()
	default:
		data, i := s.data, s.pos
		for i < len(data) && data[i] != ',' && data[i] != '}' && data[i] != ']' {
			i++
		}
		s.pos = i
	}
}

func (s *scanner) skipContainer() {
	for depth := 0; s.pos < len(s.data); {
		switch s.data[s.pos] {
		case '"':
			s.skipString()
			continue
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
		s.pos++
		if depth == 0 {
			return
		}
	}
}
