package seam

// Hidden gives the other units of this module a value that programs can neither see nor
// reach. A public type embeds it under an unexported alias, or is defined from it.
type Hidden[T any] struct{ value T }

// Hide returns a Hidden that holds value.
func Hide[T any](value T) Hidden[T] { return Hidden[T]{value} }

func (h *Hidden[T]) reveal() T { return h.value }

// Reveal returns the value that is hidden in holder.
func Reveal[T any](holder interface{ reveal() T }) T { return holder.reveal() }
