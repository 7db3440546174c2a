package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/cmd/internal/redisclient"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/l2"
)

// target is the flags that say which Redis to use. There is no default address, because
// a purge that reaches the wrong server would look like one that worked.
type target struct {
	Redis   string        `placeholder:"URL" env:"TIERCACHE_REDIS,REDIS_URL" help:"Redis's URL or host:port. Add ?master_name=NAME for Sentinel, and use rediss:// for TLS."`
	Prefix  string        `default:"tc" env:"TIERCACHE_PREFIX" help:"The services' l2.Config.Prefix."`
	Timeout time.Duration `default:"5s" help:"How long to wait for each answer."`
	TLSCA   string        `name:"tls-ca" placeholder:"FILE" help:"Trust the certificates in this PEM file, in place of the system's."`
	TLSCert string        `name:"tls-cert" placeholder:"FILE" and:"certificate" help:"The client's certificate, in PEM."`
	TLSKey  string        `name:"tls-key" placeholder:"FILE" and:"certificate" help:"The key of that certificate."`
}

// server is a Redis deployment, and the part of it that one application uses.
type server struct {
	redis.UniversalClient
	name    string // It holds no password.
	prefix  string
	timeout time.Duration
}

// interruptGrace is how long an interrupted command has to tidy up. Then its client is
// closed, since nothing else ends go-redis's wait for an answer before the timeout.
const interruptGrace = time.Second

// open returns a server without waiting for Redis. It must be closed.
func (t *target) open(ctx context.Context) (*server, error) {
	addr := strings.TrimSpace(t.Redis)
	if addr == "" {
		return nil, usagef("name a Redis with --redis or TIERCACHE_REDIS, as in redis://host:6379/0")
	}
	options, err := t.clientOptions()
	if err != nil {
		return nil, usageError{err}
	}
	client, err := redisclient.New(ctx, addr, options)
	if err != nil {
		return nil, usagef("--redis: %w", err)
	}
	context.AfterFunc(ctx, func() { time.AfterFunc(interruptGrace, func() { _ = client.Redis.Close() }) })
	return &server{client.Redis, client.Name, cmp.Or(t.Prefix, "tc"), t.Timeout}, nil
}

// connect is open for a Redis that must be there.
func (t *target) connect(ctx context.Context) (*server, error) {
	s, err := t.open(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.check(ctx); err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("cannot use Redis at %s: %w", s.name, cmp.Or(context.Cause(ctx), err))
	}
	return s, nil
}

// check returns an error unless Redis answers, and is not a Sentinel or a replica.
func (s *server) check(ctx context.Context) error {
	if err := s.Ping(ctx).Err(); err != nil {
		return withAdvice(err, s.connectionAdvice(err))
	}
	if client, ok := s.UniversalClient.(*redis.Client); ok {
		info, _ := readInfo(ctx, client) // The store can do without INFO.
		if identity := checkIdentity(info, false); identity.Status == failure {
			return withAdvice(errors.New(identity.Detail), identity.Advice)
		}
	}
	return nil
}

// maxPEM is the most bytes in a file of certificates, or of a key.
const maxPEM = 16 << 20

func (t *target) clientOptions() (redisclient.Options, error) {
	options := redisclient.Options{Timeout: t.Timeout}
	if t.TLSCA != "" {
		pem, err := readFile(t.TLSCA, maxPEM)
		if err != nil {
			return options, fmt.Errorf("--tls-ca: %s: %w", t.TLSCA, err)
		}
		if options.RootCAs = x509.NewCertPool(); !options.RootCAs.AppendCertsFromPEM([]byte(pem)) {
			return options, fmt.Errorf("--tls-ca: %s has no certificate in PEM", t.TLSCA)
		}
	}
	if t.TLSCert != "" {
		certificate, err := loadKeyPair(t.TLSCert, t.TLSKey)
		if err != nil {
			return options, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		options.Certificates = []tls.Certificate{certificate}
	}
	return options, nil
}

func loadKeyPair(certificatePath, keyPath string) (tls.Certificate, error) {
	certificate, err := readFile(certificatePath, maxPEM)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("%s: %w", certificatePath, err)
	}
	key, err := readFile(keyPath, maxPEM)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("%s: %w", keyPath, err)
	}
	return tls.X509KeyPair([]byte(certificate), []byte(key))
}

// connectionAdvice returns the usual remedy for err, or "".
func (s *server) connectionAdvice(err error) string {
	switch {
	case redis.IsAuthError(err):
		return "Check the user and the password in the URL, where a colon comes before the password. With Sentinel, those before the host are Sentinel's, and the master's go in the parameters username and password."
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "Name the authority that signed the server's certificate with --tls-ca."
	case strings.Contains(err.Error(), "tls: certificate required"):
		return "Give a client certificate with --tls-cert and --tls-key."
	case errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET):
		return "A server that speaks TLS needs a URL that starts with rediss://, and perhaps --tls-cert and --tls-key."
	case errors.Is(err, redis.Nil):
		return "The Sentinel has no master of that name. SENTINEL MASTERS lists them."
	case strings.HasPrefix(s.name, "rediss:") && (errors.Is(err, context.DeadlineExceeded) || errors.As(err, new(tls.RecordHeaderError))):
		return "A server that does not speak TLS needs a URL that starts with redis://."
	case os.IsTimeout(err):
		return fmt.Sprintf("Redis did not answer within %v. It may be busy, paused or behind a firewall. A longer --timeout waits for it.", s.timeout)
	default:
		return ""
	}
}

// newStore returns a store, which must be closed. Its errors say what its log would.
func (s *server) newStore(cfg l2.Config) (*l2.Store, error) {
	cfg.Prefix, cfg.Timeout, cfg.Logger = s.prefix, s.timeout, cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	store, err := l2.New(s.UniversalClient, cfg)
	if err != nil {
		return nil, inFlagsTerms(err)
	}
	return store, nil
}

// masters returns a client for each master, in the order of their addresses.
func (s *server) masters(ctx context.Context) ([]*redis.Client, error) {
	cluster, ok := s.UniversalClient.(*redis.ClusterClient)
	if !ok {
		return []*redis.Client{s.UniversalClient.(*redis.Client)}, nil
	}
	var mu sync.Mutex
	var masters []*redis.Client
	err := cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		masters = append(masters, master)
		return nil
	})
	slices.SortFunc(masters, func(a, b *redis.Client) int { return strings.Compare(a.Options().Addr, b.Options().Addr) })
	return masters, err
}

// masterOf returns a client for the master that has the named Redis key.
func (s *server) masterOf(ctx context.Context, name string) (*redis.Client, error) {
	if cluster, ok := s.UniversalClient.(*redis.ClusterClient); ok {
		return cluster.MasterForKey(ctx, name)
	}
	return s.UniversalClient.(*redis.Client), nil
}

// now reads the clock that stamps the named Redis key.
func (s *server) now(ctx context.Context, name string) (time.Time, error) {
	master, err := s.masterOf(ctx, name)
	if err != nil {
		return time.Time{}, err
	}
	now, err := master.Time(ctx).Result()
	return now.UTC(), err
}

// feed returns the name of the feed's channel.
func (s *server) feed() string {
	if client, ok := s.UniversalClient.(*redis.Client); ok {
		return format.Channel(s.prefix, client.Options().DB)
	}
	return format.Channel(s.prefix, 0)
}

// fields reads fields of a hash, with "" for each that is missing.
func (s *server) fields(ctx context.Context, hash string, names ...string) ([]string, error) {
	replies, err := s.HMGet(ctx, hash, names...).Result()
	values := make([]string, len(names))
	for i, reply := range replies {
		values[i], _ = reply.(string)
	}
	return values, err
}
