package outbox

// health says how a set's triggers fall short of those that its table needs.
type health struct {
	registered bool // The set is in the registry, which older triggers are not.
	// broken says why ordinary writes go unseen or fail, and outdated why the triggers should be
	// made again although they see those. Both are empty if all is well.
	broken, outdated string
	// partial says that they miss some writes all the same, or may name the wrong key.
	partial bool
	failing bool // They are there, and fail every write.
	earlier bool // An earlier release may have made them.
}

const fromEarlierRelease = "they come from an earlier release"

func (h health) missesWrites() bool { return h.broken != "" || h.partial }

func (h health) isSound() bool { return h.registered && h.broken == "" && h.outdated == "" }
