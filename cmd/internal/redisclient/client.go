// Package redisclient turns the address of a Redis, as people type it, into a go-redis client.
package redisclient

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/cmd/internal/address"
)

const (
	probeTimeout   = time.Second
	maxConnections = 100_000
	maxBuffer      = 64 << 20
)

// Client is a client of one server, of Sentinel or of a Cluster.
type Client struct {
	// Redis is what l2.New takes.
	Redis redis.UniversalClient
	// Name says which Redis this is, and holds no password.
	Name string

	options Options
}

// Options are what an address does not say. The zero value changes nothing.
type Options struct {
	// Link carries every connection.
	Link *Link
	// Timeout replaces go-redis's own timeouts and retries with one attempt of this length.
	Timeout time.Duration
	// RootCAs and Certificates are for an address that starts with rediss://.
	RootCAs      *x509.CertPool
	Certificates []tls.Certificate
}

// New takes host:port, a port, the path of a socket, or a URL that go-redis
// parses. A URL with master_name is for Sentinel, and one with addr but no
// master_name is for a Cluster. Redis need not be up.
func New(ctx context.Context, addr string, options Options) (*Client, error) {
	switch {
	case strings.HasPrefix(addr, "/"):
		addr = "unix://" + (&url.URL{Path: addr}).EscapedPath()
	case strings.Trim(addr, "0123456789") == "":
		addr = "redis://localhost:" + addr
	case !strings.Contains(addr, "://") && !strings.HasPrefix(addr, "unix:/"):
		addr = "redis://" + addr
	}
	if hosts, _, _ := strings.Cut(addr[strings.LastIndex(addr, "@")+1:], "?"); strings.Contains(hosts, ",") && !strings.HasPrefix(addr, "unix:") {
		return nil, errors.New("name further nodes as in redis://host1:7000?addr=host2:7000")
	}
	u, err := address.Parse(addr)
	if err != nil {
		return nil, err
	}
	if (options.RootCAs != nil || options.Certificates != nil) && u.Scheme != "rediss" {
		return nil, errors.New("certificates need a URL that starts with rediss://")
	}
	if err := checkSizes(u.Query()); err != nil {
		return nil, err
	}
	c := &Client{Name: address.Show(u), options: options}
	switch params := u.Query(); {
	case params.Has("master_name"):
		c.Name += "?master_name=" + url.QueryEscape(params.Get("master_name")) // One Sentinel may watch several masters.
		c.Redis, err = c.sentinel(addr)
	case params.Has("addr") || params.Has("max_redirects"):
		c.Redis, err = c.cluster(addr)
	default:
		c.Redis, err = c.server(ctx, addr)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// checkSizes refuses the figures for which go-redis would allocate until it panics.
func checkSizes(params url.Values) error {
	for name, values := range params {
		var most int64
		switch {
		case strings.HasSuffix(name, "buffer_size"):
			most = maxBuffer
		case strings.HasSuffix(name, "pool_size"), strings.HasSuffix(name, "_conns"), name == "max_concurrent_dials":
			most = maxConnections
		default:
			continue
		}
		for _, value := range values {
			if n, _ := strconv.ParseInt(value, 10, 64); n > most { // go-redis reports what is no number.
				return fmt.Errorf("%s is %d, and the limit is %d", name, n, most)
			}
		}
	}
	return nil
}

func (c *Client) server(ctx context.Context, addr string) (redis.UniversalClient, error) {
	opt, err := redis.ParseURL(addr)
	if err != nil {
		return nil, err
	}
	c.options.secure(opt.TLSConfig)
	c.options.limit(&opt.DialTimeout, &opt.ReadTimeout, &opt.DialerRetries, &opt.MaxRetries)
	if opt.Network == "tcp" && inCluster(ctx, *opt) {
		return c.cluster(addr)
	}
	opt.Dialer = c.options.Link.dialer(opt.TLSConfig, opt.DialTimeout)
	return redis.NewClient(opt), nil
}

// inCluster asks the server, since the URL of a Cluster with one seed is like any other.
func inCluster(ctx context.Context, opt redis.Options) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	opt.ContextTimeoutEnabled, opt.MaxRetries, opt.DialerRetries = true, -1, 1
	probe := redis.NewClient(&opt)
	defer probe.Close()
	return strings.Contains(probe.Info(ctx, "cluster").Val(), "cluster_enabled:1")
}

func (c *Client) sentinel(addr string) (redis.UniversalClient, error) {
	opt, err := redis.ParseFailoverURL(addr)
	if err != nil {
		return nil, err
	}
	// NewFailoverClient panics on two of these, and hides the third from l2.New.
	if opt.RouteByLatency || opt.RouteRandomly || opt.ReplicaOnly {
		return nil, errors.New("the cache cannot read from replicas")
	}
	c.options.secure(opt.TLSConfig)
	c.options.limit(&opt.DialTimeout, &opt.ReadTimeout, &opt.DialerRetries, &opt.MaxRetries)
	opt.Dialer = c.options.Link.dialer(opt.TLSConfig, opt.DialTimeout)
	return redis.NewFailoverClient(opt), nil
}

func (c *Client) cluster(addr string) (redis.UniversalClient, error) {
	opt, err := redis.ParseClusterURL(addr)
	if err != nil {
		return nil, err
	}
	c.options.secure(opt.TLSConfig)
	c.options.limit(&opt.DialTimeout, &opt.ReadTimeout, &opt.DialerRetries, &opt.MaxRetries)
	opt.Dialer = c.options.Link.dialer(opt.TLSConfig, opt.DialTimeout)
	return redis.NewClusterClient(opt), nil
}

// secure adds the certificates to config, which is nil without TLS.
func (o Options) secure(config *tls.Config) {
	if config != nil {
		config.RootCAs, config.Certificates = o.RootCAs, o.Certificates
	}
}

// limit applies Timeout to the fields that each of go-redis's three kinds of options has.
func (o Options) limit(dialTimeout, readTimeout *time.Duration, dials, retries *int) {
	if o.Timeout > 0 {
		*dialTimeout, *readTimeout, *dials, *retries = o.Timeout, o.Timeout, 1, -1
	}
}
