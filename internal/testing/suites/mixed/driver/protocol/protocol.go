// Package protocol defines the JSON messages between a test and the driver.
package protocol

import (
	"encoding/json"
	"time"
)

// Op names what a request asks for.
type Op string

// These call the method of the same name, on the cache unless noted.
const (
	Lookup          Op = "Lookup"
	Set             Op = "Set" // It takes the value from the driver's database.
	Invalidate      Op = "Invalidate"
	InvalidateTags  Op = "InvalidateTags"
	Clear           Op = "Clear"
	WaitReady       Op = "WaitReady"
	StoreInvalidate Op = "StoreInvalidate" // It calls l2.Store.Invalidate, with Key as the key's text.
)

// These control the driver.
const (
	Open        Op = "Open"        // Makes the cache from Options, over a database that has Rows.
	SetRows     Op = "SetRows"     // Replaces the database with Rows, and does not tell the cache.
	HoldLoads   Op = "HoldLoads"   // Later loads read their row and then wait for ResumeLoads.
	ResumeLoads Op = "ResumeLoads" // Lets them return.
	BeginLookup Op = "BeginLookup" // Starts a Lookup in the background.
	EndLookup   Op = "EndLookup"   // Waits for that Lookup and returns its answer.
	GetCounts   Op = "GetCounts"   // Returns Counts.
)

// These are for a second cache, whose limiter has a share of a budget.
const (
	// Flood joins the budget, runs an outbox in the SQLite database that Request.DSN names, and reads new keys without end.
	Flood    Op = "Flood"
	EndFlood Op = "EndFlood" // Stops reading, and stays a member.
	GetFlood Op = "GetFlood" // Returns Flood.
)

// The budget's figures, and how long its loads take.
const (
	Rate        = 500
	Burst       = 100
	MaxInFlight = 12
	LoadTime    = 10 * time.Millisecond
)

// FloodState describes a member of the budget.
type FloodState struct {
	RateShare float64
	Loads     []time.Time // When each began.
}

// These are for the kinds that have pages.
const (
	Page       = "page " // Before a key, or alone, it sends a request to the pages instead of the rows.
	ReplicaLag = time.Second
)

// Request is one command. Each Op reads only the fields that it needs.
type Request struct {
	Op      Op
	Key     string // The kind's parser turns it into a key of the cache.
	Tags    []string
	Rows    map[string]Row // By key.
	Options Options
	DSN     string
}

// Options configures the driver's cache.
type Options struct {
	Addr   string // Redis's address.
	User   string // The name and the password of a Redis user, or empty for the default one.
	Kind   string // The key and value types, by their name in kinds.go.
	Filter bool   // Gives the cache a Bloom filter.
}

// Row is a row of the driver's database.
type Row struct {
	Value json.RawMessage // It is decoded into the kind's value type.
	Tags  []string
}

// Reply is the result of a request.
type Reply struct {
	Error  string // It is empty if the request succeeded. A missing row is not an error.
	Answer Answer
	Counts Counts
	Flood  FloodState
}

// Answer is the result of a Lookup.
type Answer struct {
	Value  string // The value as JSON, or Absent.
	Source string // As tiered.Source prints it.
	Stale  bool
}

// Absent is the Value of an Answer that says ErrNotFound.
const Absent = "absent"

// Counts describes what the driver's cache has done since it was opened.
type Counts struct {
	Loads      int64 // Calls of the loader.
	Scans      int64 // Calls of the filter's Keys.
	LeaseWaits uint64
	FeedGaps   uint64
	Problem    string
}
