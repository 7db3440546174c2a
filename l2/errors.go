package l2

import "github.com/tiercache/tiercache/internal/base/seam"

// ErrClosed says that the store is closed, and so cannot deliver a write. Test for
// it with errors.Is.
var ErrClosed = seam.ErrStoreClosed
