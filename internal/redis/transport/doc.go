// Package transport is the library's only code that sends Redis a command.
//
// It owns the connection to one Redis deployment:
//
//   - A [Node] is one master, with a breaker. The routes say which node owns
//     which key, and on a cluster they follow the slot map.
//   - A node's pipeline lets concurrent [Op]s share round trips, and holds each
//     round trip to the Timeout.
//   - A node's feed is the subscription that carries invalidations between
//     processes. The epoch rises whenever a message may have been missed.
//   - A node's monitor subscribes, probes, and finds out which [Incarnation] of
//     a server is behind the node's address.
//
// It knows nothing of caches, entries, leases or journals. Package l2 describes
// its requests as [Command]s, and hears what happens through [Events]. The only
// other unit that the package may use is breaker.
//
// An op passes through these functions, in order:
//
//	Transport.Run       picks the node, and follows redirects
//	Node.refusal        refuses what is not worth sending
//	pipeline.enqueue    queues it in one of the lanes, or sheds it
//	lane.take           picks the ops of one round trip
//	newTrip             merges them into as few Redis commands as it can
//	trip.exchange       sends those, and checks which server answered
//	trip.settle         gives each op its reply or error
package transport
