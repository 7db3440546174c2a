package metrics

import (
	"net"
	"net/http"
	"os"
	"strconv"
)

// process tells the instances of a service apart, on one host too. Its JSON is public.
type process struct {
	Host string `json:"host"`
	// Port is the one that took the request. It tells apart containers that share the
	// host's name and network, each of which may have the same PID.
	Port int `json:"port,omitempty"`
	PID  int `json:"pid"`
}

func processOf(r *http.Request) process {
	p := process{PID: os.Getpid()}
	p.Host, _ = os.Hostname() // The rest still tells something.
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok {
		p.Port = local.Port
	}
	return p
}

// Name is short enough for a tab's title.
func (p process) Name() string {
	if p.Port == 0 {
		return p.Host + " " + strconv.Itoa(p.PID)
	}
	return p.Host + ":" + strconv.Itoa(p.Port)
}
