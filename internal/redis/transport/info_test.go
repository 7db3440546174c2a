package transport

import (
	"strings"
	"testing"
)

// Taking a restart for a failover would leave entries whose invalidations are lost.
func FuzzOnlyAPromotedReplicaHasAPredecessor(f *testing.F) {
	const master = "\nrun_id:r\r\nrole:master\r\nmaster_replid:new\r\nmaster_repl_offset:9\r\nmaster_replid2:old\r\nsecond_repl_offset:7\r\n"
	for _, text := range []string{
		"", "\nrun_id:", master,
		master + "total_net_repl_input_bytes:0\r\nrdb_last_load_keys_loaded:0\r\naof_enabled:0\r\n",
		master + "total_net_repl_input_bytes:9\r\nrdb_last_load_keys_loaded:0\r\naof_enabled:0\r\n",
		strings.Replace(master, "role:master", "role:slave", 1) + "total_net_repl_input_bytes:9\r\n",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		in := parseInfo(text)
		promoted := strings.Contains(text, "\nrole:master") && strings.Contains(text, "\ntotal_net_repl_input_bytes:")
		if in.Predecessor != "" && (!promoted || in.BeganEmpty || in.ForkOffset <= 0) || in.continues(in) == in.Anonymous() {
			t.Errorf("%q was read as %+v", text, in)
		}
	})
}
