package l2

import (
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/redis/journal"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// backend is what the namespaces of one store share: the settings, the way to
// Redis, the links of the outboxes, and the signals that wake controlSync and redelivery.
type backend struct {
	cfg     Config
	storeID uint64 // Tells apart the stores of one process, in statistics.
	origin  uint64 // Marks this store's feed messages. It is unique in the fleet.
	channel string // The feed's channel.

	transport *transport.Transport
	failovers *journal.FailoverLog
	stranded  *strandedLeases
	problems  *problemLog
	tasks     *task.Group
	outboxes  sharedList[outboxLink] // Those that are running.
	syncLinks sharedList[syncLink]

	firstContact *firstContact // Done once every node has been tried.
	syncNow      task.Signal   // Has controlSync read every control key.
	syncSomeNow  task.Signal   // Has it read those that were requested.
	deliverNow   task.Signal   // Wakes redelivery.
	backingOff   atomic.Bool   // Redelivery's last round failed, and it will try again unasked.
	closed       atomic.Bool   // Close has begun.
}
